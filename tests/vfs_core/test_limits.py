"""Input far past each stated limit is refused by name, under a cap on memory and time."""

import subprocess
import sys

REFUSALS = {
    "fs.read('a/' * 10**7)": "invalid_path",
    "fs.glob('*' * 10**7)": "invalid_path",
    "fs.glob('{a,b}' * 800)": "limit",
    "fs.glob('{' * 1000 + 'a' + ',b}' * 1000 + 'c' * 90)": "limit",
    "fs.restricted(hide=['[' * 10**7])": "limit",
    "fs.commit('m' * 10**7)": "limit",
    "fs.recording('r').__enter__().set_result('r' * 2 * 10**7)": "limit",
    "fs.write_stream('a', iter(lambda: bytes(10**6), None), max_bytes=10**7)": "limit",
    "fs.with_quota(max_bytes=10**7).write_stream('a', iter(lambda: bytes(10**6), None))": "limit",
    "vfs_core.Registry.from_file('/dev/zero')": "config",
}


def test_input_past_a_limit_is_refused_quickly():
    script = f"""
import resource, vfs_core
resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
fs = vfs_core.open_filesystem("memory://")
for call in {list(REFUSALS)!r}:
    try:
        print("accepted", eval(call))
    except vfs_core.VFSError as error:
        print(error.code if len(str(error)) < 1000 else "a message that is too long")
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert dict(zip(REFUSALS, printed.splitlines(), strict=True)) == REFUSALS


def test_a_writer_that_runs_out_of_temporary_space_at_close_raises_a_typed_error():
    script = """
import resource, vfs_core
resource.setrlimit(resource.RLIMIT_FSIZE, (9 * 2**20,) * 2)
fs = vfs_core.open_filesystem("memory://")
writer = fs.open("a", "wb")
writer.write(bytes(9 * 2**20))
writer.write(b"!")
try:
    writer.close()
except vfs_core.StorageError:
    print("refused", fs.exists("a"))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "refused False\n"
