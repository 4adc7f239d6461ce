"""S3 on MinIO, directly and behind a 20 ms round trip."""

import filecmp
import os
import subprocess
import sys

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
        yield from _beside_peers("direct", server.endpoint, bucket, root, direct)
        with proxy_process(server.endpoint, 0.02) as endpoint:
            yield from _beside_peers("20 ms", endpoint, bucket, root, direct)
        if sys.platform == "linux":
            command = [sys.executable, "-c", _PEAK, f"s3://{bucket}", server.endpoint]
            peak = int(subprocess.check_output(command, cwd=root)) // 1024
            yield Row("S3 256 MiB up and down, peak memory", count=(peak, 150, "MiB"))
        yield from _request_counts(server, bench)


def _beside_peers(way, endpoint, bucket, root, checker):
    fs = open_filesystem(f"s3://{bucket}", endpoint_url=endpoint)
    peer = s3fs.S3FileSystem(
        endpoint_url=endpoint, use_listings_cache=False, config_kwargs={"max_pool_connections": 32}
    )
    store = obstore.store.S3Store(bucket, endpoint=endpoint, client_options={"allow_http": True})
    disk = open_filesystem(root, durable=False)
    # The target for small calls is about round trips, so it is set where they cost something.
    small_target = {"s3fs": 1.8} if way != "direct" else {}

    def writing(write):
        return Side(write, lambda _: checker.read("small"), lambda: checker.write("small", ""))

    sides = {
        OURS: writing(lambda: fs.write("small", KIB)),
        "s3fs": writing(lambda: peer.pipe_file(f"{bucket}/small", KIB)),
        "obstore": writing(lambda: store.put("small", KIB)),
    }
    yield compare(f"S3 small write, {way}", sides, small_target, repeat=10)
    sides = {
        OURS: lambda: fs.read("small"),
        "s3fs": lambda: peer.cat_file(f"{bucket}/small"),
        "obstore": Side(lambda: store.get("small").bytes(), bytes),
    }
    yield compare(f"S3 small read, {way}", sides, small_target, repeat=10)

    sides = {
        OURS: lambda: {e.path: e.size for e in fs.list_contents("many", recursive=True)},
        "s3fs": lambda: {
            name.partition("/")[2]: info["size"]
            for name, info in peer.find(f"{bucket}/many", detail=True).items()
        },
        "obstore": lambda: {each["path"]: each["size"] for each in store.list("many").collect()},
    }
    yield compare(f"S3 list of 10,000 keys, {way}", sides, {"s3fs": 2.5}, rounds=5)

    def uploading(run):
        return Side(run, lambda _: checker.stat("large").size, lambda: _settle(checker, "large"))

    sides = {
        OURS: uploading(lambda: copy_between_filesystems(disk, "large", fs, "large")),
        "s3fs": uploading(lambda: peer.put_file(str(root / "large"), f"{bucket}/large")),
    }
    yield compare(f"S3 256 MiB up, {way}", sides, {"s3fs": 1.5}, rounds=3)

    def downloading(run):
        def is_same(_):
            assert filecmp.cmp(root / "large", root / "back", shallow=False)

        return Side(run, is_same, lambda: _settle(disk, "back"))

    sides = {
        OURS: downloading(lambda: copy_between_filesystems(fs, "large", disk, "back")),
        "s3fs": downloading(lambda: peer.get_file(f"{bucket}/large", str(root / "back"))),
    }
    yield compare(f"S3 256 MiB down, {way}", sides, {"s3fs": 1.2}, rounds=3)

    files = {f"few/{number:04d}": KIB for number in range(1000)}
    keyed = {f"{bucket}/{path}": data for path, data in files.items()}

    def uploading_many(run):
        def emptied():
            checker.delete_directory("few", recursive=True, missing_ok=True)
            os.sync()

        return Side(
            run, lambda _: [(e.path, e.size) for e in checker.list_contents("few")], emptied
        )

    sides = {
        OURS: uploading_many(lambda: fs.write_many(files)),
        "s3fs": uploading_many(lambda: peer.pipe(keyed, batch_size=32)),
    }
    yield compare(f"S3 1,000 small files up, {way}", sides, {"s3fs": 1.3}, rounds=3)
    sides = {
        OURS: Side(lambda: fs.read_many(files), lambda found: list(found.values())),
        "s3fs": Side(
            lambda: peer.cat(list(keyed), batch_size=32), lambda found: list(found.values())
        ),
    }
    yield compare(f"S3 1,000 small files down, {way}", sides, {"s3fs": 1}, rounds=3)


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
