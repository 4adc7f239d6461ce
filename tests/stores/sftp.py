"""A real SFTP server on loopback, which serves this machine's folders to one password."""

import asyncio
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import asyncssh

PASSWORD = "open-sesame"


@contextmanager
def sftp_server(folder, files=asyncssh.SFTPServer):
    """Yields `.url(path)`, `.options` for open_filesystem, `.port` and `.disconnect()`."""
    connections = []

    class Door(asyncssh.SSHServer):
        def connection_made(self, connection):
            connections.append(connection)

        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return password == PASSWORD

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1", 0, server_factory=Door, server_host_keys=[key], sftp_factory=files
        )

    async def disconnect():
        while connections:
            connections[-1].abort()
            await connections.pop().wait_closed()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    key = asyncssh.generate_private_key("ssh-ed25519")
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    listener = run(listen())
    port = listener.get_port()
    known_hosts = folder / "known_hosts"
    known_hosts.write_text(f"[127.0.0.1]:{port} {key.export_public_key().decode()}")
    try:
        yield SimpleNamespace(
            port=port,
            url=lambda path: f"sftp://me@127.0.0.1:{port}{path}",
            options={
                "password": PASSWORD,
                "known_hosts": str(known_hosts),
                "look_for_keys": False,
                "allow_agent": False,
            },
            disconnect=lambda: run(disconnect()),
        )
    finally:
        loop.call_soon_threadsafe(listener.close)
        run(disconnect())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
