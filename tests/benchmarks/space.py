"""The size of histories, beside git after `gc` and beside restic."""

import random
import shutil
import tarfile

from tests.benchmarks.history import Git, Restic
from tests.benchmarks.inputs import flask_releases
from tests.benchmarks.timing import Row
from vfs_core import open_filesystem


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _packed(git):
    git("gc", "-q", "--prune=now")
    return size_of(git.root / ".git/objects") + (git.root / ".git/index").stat().st_size


def _row(work, ours, theirs):
    return Row(work, count=(ours // 1000, theirs // 1000, "kB"))


def space(bench):
    root, git = bench.copy(), Git(bench.copy())
    open_filesystem(root).commit()
    git.start_afresh()
    git.checkpoint()
    yield _row("history of the tree; the limit is git's", size_of(root / ".vfs"), _packed(git))
    yield _releases(bench)
    if shutil.which("restic"):
        yield _inserted_rows(bench)


def _releases(bench):
    root, git = bench.folder(), Git(bench.folder())
    fs = open_filesystem(root, durable=False)
    git.start_afresh()
    for archive in flask_releases():
        for folder in (root, git.root):
            for old in folder.iterdir():
                if old.name not in (".git", ".vfs"):
                    shutil.rmtree(old) if old.is_dir() else old.unlink()
            with tarfile.open(archive) as release:
                for member in release:
                    member.name = member.name.partition("/")[2]
                    if member.name and not member.name.endswith(".gitignore"):
                        release.extract(member, folder, filter="data")
        fs.commit(archive.name)
        git.checkpoint()
    fs.prune()
    work = "50 Flask releases after `prune`; the limit is git's"
    return _row(work, size_of(root / ".vfs"), _packed(git))


def _inserted_rows(bench):
    root, chance = bench.folder(), random.Random(0)
    names = [chance.randbytes(6).hex() for _ in range(5000)]

    def row(number):
        return f"{number},{chance.choice(names)},{chance.random():.6f},{chance.getrandbits(40)}\n"

    rows = [row(number) for number in range(4_600_000)]
    fs, restic = (
        open_filesystem(root, history=(kept := bench.folder())),
        Restic(root, bench.folder()),
    )
    restic.start_afresh()
    sizes = []
    for places in ((), (0, len(rows) // 3, len(rows) // 2)):
        for place in places:
            rows.insert(place, row(-1))
        (root / "rows.csv").write_text("".join(rows))
        fs.commit()
        restic.back_up()
        sizes.append((size_of(kept), size_of(restic.repository)))
    ours, theirs = (after - before for before, after in zip(*sizes, strict=True))
    return _row(
        "three rows inserted in a 200 MB CSV; the limit is half of restic's", ours, theirs // 2
    )
