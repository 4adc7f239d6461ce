"""S3 on MinIO, directly and behind a 20 ms round trip."""

import asyncio
import filecmp
import os
import subprocess
import sys
from functools import partial

import obstore.store
import s3fs

from tests.benchmarks.actions import every_page
from tests.benchmarks.timing import OURS, Row, Side, compare
from tests.stores import servers
from tests.stores.proxy import Proxy, proxy_process
from tests.stores.trees import real_tree
from vfs_actions import ActionContext, Toolkit
from vfs_core import copy_between_filesystems, mirror, open_filesystem

KIB = os.urandom(1024)
FEW = {f"few/{number:04d}": KIB for number in range(1000)}
_PEAK = """
import sys, vfs_core
bucket = vfs_core.open_filesystem(sys.argv[1], endpoint_url=sys.argv[2])
disk = vfs_core.open_filesystem('.')
vfs_core.copy_between_filesystems(disk, 'large', bucket, 'peak')
vfs_core.copy_between_filesystems(bucket, 'peak', disk, 'peak')
print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))
"""


def s3(bench):
    with servers.minio_server() as server:
        bucket, root = server.new_bucket(), bench.folder()
        direct = open_filesystem(f"s3://{bucket}", **server.options)
        direct.write_many({f"many/key{number:05d}": b"x" for number in range(10_000)})
        (root / "large").write_bytes(os.urandom(256 * 2**20))
        near = _Contest("direct", server.endpoint, bucket, root, direct)
        yield near.small_read(obstore=1)
        yield near.listing(s3fs=2.5)
        yield near.large_up(s3fs=1.5)
        yield near.large_down(s3fs=1.2)
        yield near.many_up(s3fs=1.3)
        yield near.many_down(s3fs=1)
        with proxy_process(server.endpoint, 0.02) as endpoint:
            far = _Contest("20 ms", endpoint, bucket, root, direct)
            yield far.small_write(s3fs=1.8)
            yield far.listing()
            yield far.listing(repeated=True, obstore=1.5, s3fs=2.5)
            yield far.large_up(s3fs=1.5)
            yield far.large_down(s3fs=1.2)
            yield far.many_up(obstore=1, s3fs=1.3)
            yield far.many_down(obstore=1, s3fs=1)
        if sys.platform == "linux":
            command = [sys.executable, "-c", _PEAK, f"s3://{bucket}", server.endpoint]
            peak = int(subprocess.check_output(command, cwd=root)) // 1024
            yield Row("S3 256 MiB up and down, peak memory", count=(peak, 150, "MiB"))
        yield from _request_counts(server, bench)


class _Contest:
    """One bucket, opened by each side in its fastest ordinary set-up."""

    def __init__(self, way, endpoint, bucket, root, checker):
        self.way, self.bucket, self.root, self.checker = way, bucket, root, checker
        self.open = partial(open_filesystem, f"s3://{bucket}", endpoint_url=endpoint)
        self.fs, self.disk = self.open(), open_filesystem(root, durable=False)
        peer = partial(
            s3fs.S3FileSystem,
            endpoint_url=endpoint,
            use_listings_cache=False,
            config_kwargs={"max_pool_connections": 32},
        )
        # With more than one connection for a file, s3fs sends a HEAD before each read.
        self.s3fs, self.s3fs_small = peer(), peer(max_concurrency=1)
        self.obstore = obstore.store.S3Store(
            bucket, endpoint=endpoint, client_options={"allow_http": True}
        )

    def compare(self, work, sides, targets, **options):
        return compare(f"S3 {work}, {self.way}", sides, targets, **options)

    def small_read(self, **targets):
        self.checker.write("small", KIB)
        sides = {
            OURS: lambda: self.fs.read("small"),
            "s3fs": lambda: self.s3fs_small.cat_file(f"{self.bucket}/small"),
            "obstore": Side(lambda: self.obstore.get("small").bytes(), bytes),
        }
        return self.compare("small read", sides, targets, repeat=50)

    def small_write(self, **targets):
        def writing(write):
            checker = self.checker
            return Side(write, lambda _: checker.read("small"), lambda: checker.write("small", ""))

        sides = {
            OURS: writing(lambda: self.fs.write("small", KIB)),
            "s3fs": writing(lambda: self.s3fs_small.pipe_file(f"{self.bucket}/small", KIB)),
            "obstore": writing(lambda: self.obstore.put("small", KIB)),
        }
        return self.compare("small write", sides, targets, repeat=10)

    def listing(self, repeated=False, **targets):
        def forget():
            if not repeated:  # A filesystem remembers where the pages of its last listing ended.
                self.fs = self.open()

        sides = {
            OURS: Side(
                lambda: {e.path: e.size for e in self.fs.list_contents("many", recursive=True)},
                before=forget,
            ),
            "s3fs": lambda: {
                name.partition("/")[2]: info["size"]
                for name, info in self.s3fs.find(f"{self.bucket}/many", detail=True).items()
            },
            "obstore": lambda: {e["path"]: e["size"] for e in self.obstore.list("many").collect()},
        }
        work = f"list of 10,000 keys, {'repeated' if repeated else 'first time'}"
        return self.compare(work, sides, targets, rounds=5)

    def large_up(self, **targets):
        def uploading(run):
            checker = self.checker
            return Side(
                run, lambda _: checker.stat("large").size, lambda: _settle(checker, "large")
            )

        large = self.root / "large"
        sides = {
            OURS: uploading(lambda: copy_between_filesystems(self.disk, "large", self.fs, "large")),
            "s3fs": uploading(lambda: self.s3fs.put_file(str(large), f"{self.bucket}/large")),
            "obstore": uploading(lambda: self.obstore.put("large", large)),
        }
        return self.compare("256 MiB up", sides, targets, rounds=3)

    def large_down(self, **targets):
        back = self.root / "back"

        def downloading(run):
            def is_same(_):
                assert filecmp.cmp(self.root / "large", back, shallow=False)

            return Side(run, is_same, lambda: _settle(self.disk, "back"))

        def with_obstore():
            with back.open("wb") as file:
                file.writelines(self.obstore.get("large").stream(min_chunk_size=2**20))

        sides = {
            OURS: downloading(
                lambda: copy_between_filesystems(self.fs, "large", self.disk, "back")
            ),
            "s3fs": downloading(lambda: self.s3fs.get_file(f"{self.bucket}/large", str(back))),
            "obstore": downloading(with_obstore),
        }
        return self.compare("256 MiB down", sides, targets, rounds=5)

    def many_up(self, **targets):
        def emptied():
            self.checker.delete_directory("few", recursive=True, missing_ok=True)
            os.sync()

        def uploading(run):
            listed = self.checker.list_contents
            return Side(run, lambda _: [(e.path, e.size) for e in listed("few")], emptied)

        keyed = {f"{self.bucket}/{path}": data for path, data in FEW.items()}
        sides = {
            OURS: uploading(lambda: self.fs.write_many(FEW)),
            "s3fs": uploading(lambda: self.s3fs_small.pipe(keyed, batch_size=32)),
            "obstore": uploading(lambda: _each(lambda path: self.obstore.put_async(path, KIB), 64)),
        }
        return self.compare("1,000 small files up", sides, targets, rounds=3)

    def many_down(self, **targets):
        async def get(path):
            return await (await self.obstore.get_async(path)).bytes_async()

        def values(found):
            return list(found.values())

        keys = [f"{self.bucket}/{path}" for path in FEW]
        sides = {
            OURS: Side(lambda: self.fs.read_many(FEW), values),
            "s3fs": Side(lambda: self.s3fs_small.cat(keys, batch_size=32), values),
            "obstore": Side(lambda: _each(get, 256), lambda found: list(map(bytes, found))),
        }
        return self.compare("1,000 small files down", sides, targets, rounds=3)


def _each(call, at_once):
    """Await `call` for each small file. `at_once` is obstore's best, of 32, 64, 128 and 256."""

    async def one(path, room):
        async with room:
            return await call(path)

    async def every():
        room = asyncio.Semaphore(at_once)
        return await asyncio.gather(*(one(path, room) for path in FEW))

    return asyncio.run(every())


def _settle(fs, path):
    fs.delete(path, missing_ok=True)
    os.sync()


def _request_counts(server, bench):
    with Proxy(server.endpoint) as proxy:
        fs = open_filesystem(server.new_url(), endpoint_url=proxy.endpoint)
        source = open_filesystem(real_tree(bench.folder()))
        toolkit, context = Toolkit(allow="write"), ActionContext(fs)

        def requests(act):
            with proxy.counting() as made:
                act()
            return len(made)

        def beyond_the_listing(work, act):
            listing = requests(lambda: list(fs.list_contents(recursive=True)))
            return Row(work, count=(requests(act) - listing, 8, "requests beyond the listing"))

        def search():
            assert every_page(fs, "grep", "matches", toolkit, pattern="def __repr__")

        def edit(old, new):
            edits = [{"old_text": old, "new_text": new}]
            assert toolkit.run("edit_file", {"path": "note", "edits": edits}, context).undo_id

        mirror(source, fs)
        mirror(source, fs)
        yield beyond_the_listing("S3 `mirror` with nothing to do", lambda: mirror(source, fs))
        search()
        yield beyond_the_listing("S3 `grep`, repeated on one toolkit", search)
        fs.write("note", "one")
        fs.commit()
        edit("one", "two")
        count = requests(lambda: edit("two", "three"))
        yield Row("S3 `edit_file` with its undo record", count=(count, 8, "requests"))
        yield beyond_the_listing("S3 commit after one edit", fs.commit)
