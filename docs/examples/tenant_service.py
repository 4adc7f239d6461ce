"""The storage side of a multi-tenant service: uploads, an agent's edit, undo, and offboarding.

Run it anywhere: it works in a temporary folder. To move it to S3, change the URLs.
"""

import asyncio
import tempfile
from pathlib import Path

from vfs_actions import ActionContext, Toolkit
from vfs_core import LimitError, Registry

CONFIG = """
[filesystems.workspace]
url = "tenants/{tenant}"
quota = { max_bytes = "1 MiB" }
hide = ["billing/"]

[tenants.globex.workspace]
quota = { max_bytes = "1 GiB" }
"""


class Service:
    """Each method takes the tenant from the caller's login, never from the request's body."""

    def __init__(self, registry):
        self.registry = registry
        self.toolkit = Toolkit(allow="write")

    async def upload(self, tenant, path, body):
        fs = await self.registry.aget("workspace", tenant=tenant)
        try:
            await fs.write_stream(path, body)
        except LimitError:
            return "over quota"
        return "stored"

    async def bill(self, tenant):
        fs = await self.registry.aget("workspace", tenant=tenant, unrestricted=True)
        usage = await fs.usage()
        await fs.write("billing/latest.txt", f"{usage.bytes} bytes")

    async def tool_call(self, tenant, name, arguments):
        context = ActionContext(filesystem="workspace", registry=self.registry, tenant=tenant)
        return await self.toolkit.arun(name, arguments, context)

    async def undo(self, tenant, undo_id):
        fs = await self.registry.aget("workspace", tenant=tenant)
        await fs.undo(undo_id)

    async def remove(self, tenant):
        await asyncio.to_thread(self.registry.delete_tenant, tenant)


async def request_body(*chunks):
    for chunk in chunks:
        yield chunk


async def main(folder):
    (folder / "vfs.toml").write_text(CONFIG)
    service = Service(Registry.from_file(folder / "vfs.toml"))

    video = [bytes(2**20)] * 2
    outcomes = await asyncio.gather(
        service.upload("acme", "video.mp4", request_body(*video)),
        service.upload("globex", "video.mp4", request_body(*video)),
    )
    print("uploads:", outcomes)
    assert outcomes == ["over quota", "stored"]

    await service.upload("acme", "notes.txt", request_body(b"ship on Friday\n"))
    await service.bill("acme")
    listing = await service.tool_call("acme", "list_contents", {})
    print("acme's agent sees:", listing.text)
    assert "billing" not in listing.text and "video" not in listing.text

    edits = [{"old_text": "Friday", "new_text": "Monday"}]
    edited = await service.tool_call("acme", "edit_file", {"path": "notes.txt", "edits": edits})
    print(edited.text)
    await service.undo("acme", edited.undo_id)
    assert (folder / "tenants/acme/notes.txt").read_text() == "ship on Friday\n"

    await service.remove("acme")
    assert [path.name for path in (folder / "tenants").iterdir()] == ["globex"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
