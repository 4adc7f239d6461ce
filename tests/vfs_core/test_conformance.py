"""The shipped suite, on every adapter and through every view."""

import re
import tomllib
from pathlib import Path

import pytest

import vfs_core
from tests.stores.folding import FoldingAdapter, fold
from vfs_core import Filesystem, LocalAdapter, mount, open_filesystem
from vfs_core.testing import FilesystemConformance

ADAPTER_PAGE = (Path(__file__).parents[2] / "docs/writing-an-adapter.md").read_text()
ROOMY = {"max_bytes": 10**8, "max_files": 10**4}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", ADAPTER_PAGE, re.DOTALL)


class TestLocal(FilesystemConformance):
    @pytest.fixture(params=["auto", "walk"])
    def fs(self, request, tmp_path):
        return Filesystem(LocalAdapter(tmp_path, confinement=request.param))


class TestLocalMadeOnFirstWrite(FilesystemConformance):
    @pytest.fixture
    def fs(self, tmp_path):
        return open_filesystem(tmp_path / "tenants/acme", create="on_write", durable=False)


class TestPlainView(FilesystemConformance):
    @pytest.fixture
    def fs(self):
        return Filesystem(vfs_core.View(vfs_core.MemoryAdapter()))


class TestMemory(FilesystemConformance):
    stores_content_types = True

    @pytest.fixture(params=[True, False], ids=["history", "no-history"])
    def fs(self, request):
        return open_filesystem("memory://", history=request.param)


class TestIgnoringCase(FilesystemConformance):
    odd_names = tuple({fold(name): name for name in FilesystemConformance.odd_names}.values())
    stores_content_types = True

    @pytest.fixture
    def fs(self):
        return Filesystem(FoldingAdapter())


class OnS3(FilesystemConformance):
    implicit_directories = blind_writes = stores_content_types = True


class TestMinIO(OnS3):
    @pytest.fixture
    def fs(self, open_store):
        return open_store("minio")


class TestSeaweedFS(OnS3):
    # It takes a backslash for a slash, so such a name is refused.
    odd_names = tuple(name for name in OnS3.odd_names if "\\" not in name)

    @pytest.fixture
    def fs(self, open_store):
        return open_store("seaweedfs")


class TestMoto(OnS3):
    # Its web server has no route for a key with a line break.
    odd_names = tuple(name for name in OnS3.odd_names if "\n" not in name)

    @pytest.fixture
    def fs(self, open_store):
        return open_store("s3")


class TestDocumentedAdapter(FilesystemConformance):
    @pytest.fixture
    def fs(self, tmp_path):
        example = {}
        exec(blocks("python")[0], example)
        return Filesystem(example["SQLiteAdapter"](tmp_path / "files.db"))


def test_the_documented_entry_point_opens_the_adapter_by_url(tmp_path, monkeypatch):
    adapter, _, opener, _ = blocks("python")
    (tmp_path / "my_package.py").write_text(adapter + opener)
    [(group, entries)] = tomllib.loads(blocks("toml")[0])["project"]["entry-points"].items()
    installed = tmp_path / "my_package-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: my-package\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\nsqlite = {entries['sqlite']}\n")
    monkeypatch.syspath_prepend(tmp_path)
    url = f"sqlite://{tmp_path}/files.db"
    open_filesystem(url).write("a", b"1")
    assert open_filesystem(url).read("a") == b"1"
    with pytest.raises(vfs_core.ConfigError, match="colour"):
        open_filesystem(url, colour="red")


def scoped(base):
    base.write("tenants/acme-corp/neighbour", b"not ours")
    yield base.scoped("tenants/acme")
    assert base.read("tenants/acme-corp/neighbour") == b"not ours"


def restricted(base):
    base.write("secrets/key", b"hidden")
    yield base.restricted(hide=["secrets/"], protect=["*.lock"])
    assert base.read("secrets/key") == b"hidden"


def quota(base):
    yield base.with_quota(**ROOMY)


def mounted(base):
    yield mount({"": base}, history=open_filesystem("memory://"))


def below_a_mount(base):
    mounts = {"": open_filesystem("memory://"), "mnt/data": base}
    yield mount(mounts, history=open_filesystem("memory://")).scoped("mnt/data")


def draft(base):
    before = list(base.list_contents(recursive=True))
    with base.draft() as staged:
        yield staged
    assert list(base.list_contents(recursive=True)) == before


def recording(base):
    with base.recording("the whole test") as tracked:
        yield tracked


def stacked(base, views):
    if not views:
        yield base
        return
    for view in views[0](base):
        yield from stacked(view, views[1:])


STACKS = [
    ("memory", scoped),
    ("memory", restricted),
    ("memory", quota),
    ("memory", mounted),
    ("memory", below_a_mount),
    ("memory", draft),
    ("memory", recording),
    ("memory", quota, restricted, draft, scoped, draft),
    ("local", draft),
    ("local", recording),
    ("local", scoped, quota, restricted),
    ("local", restricted, mounted, scoped, draft, quota),
]


class TestViews(FilesystemConformance):
    @pytest.fixture(
        params=STACKS, ids=lambda stack: "-".join([stack[0], *(v.__name__ for v in stack[1:])])
    )
    def fs(self, request, open_store):
        kind, *views = request.param
        yield from stacked(open_store(kind), views)


class TestViewsOnS3(OnS3):
    @pytest.fixture
    def fs(self, open_store):
        yield from stacked(open_store("minio"), [scoped, quota, restricted])
