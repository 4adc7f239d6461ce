"""`View` is safe by default, and every view has decided what each method does."""

import inspect
import pkgutil
from datetime import timedelta
from importlib import import_module

import pytest

import vfs_core
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    Adapter,
    Attributes,
    Entry,
    Filesystem,
    Intent,
    LocalAdapter,
    MemoryAdapter,
    S3Adapter,
    View,
    Write,
    WriteOptions,
    copy_between_filesystems,
    mirror,
    open_filesystem,
)
from vfs_core.adapter import Origin
from vfs_core.draft.overlay import Overlay
from vfs_core.history.undo.recorder import Recorder
from vfs_core.views.guard import Guard
from vfs_core.views.protocol import ViewProtocol


@pytest.fixture(params=["local", "memory", "s3"])
def store(request, new_store):
    url, options = new_store(request.param)
    if request.param == "s3":
        return S3Adapter(*url.removeprefix("s3://").split("/", 1), **options)
    return LocalAdapter(url) if request.param == "local" else MemoryAdapter()


def spy_on(store, base=View):
    """A filesystem through a view that overrides only required methods, and what they saw."""
    seen = {"write": set(), "open": set(), "delete": set()}

    class Spy(base):
        def write(self, path, *arguments):
            seen["write"].add(path)
            return super().write(path, *arguments)

        def open(self, path):
            opened = super().open(path)
            seen["open"].add(path)
            return opened

        def delete(self, path, *arguments):
            seen["delete"].add(path)
            return super().delete(path, *arguments)

    return Filesystem(Spy(store), history="memory://"), seen


def apply_a_draft(fs):
    with fs.draft() as draft:
        draft.move("d", "e")
        draft.apply()


def mirror_into(fs):
    source = open_filesystem("memory://")
    source.write_many({"e/a": "1", "e/b": "2"})
    mirror(source, fs, delete=True)


OLD, NEW = {"d/a", "d/b"}, {"e/a", "e/b"}


@pytest.mark.parametrize(
    ("change", "written", "opened", "deleted"),
    [
        (lambda fs: fs.write_many(dict.fromkeys(NEW, "1")), NEW, set(), set()),
        (lambda fs: fs.read_many(OLD), set(), OLD, set()),
        (lambda fs: fs.copy("d", "e"), NEW, OLD, set()),
        (lambda fs: fs.move("d", "e"), NEW, OLD, OLD),
        (lambda fs: fs.move("d/a", "a"), {"a"}, {"d/a"}, {"d/a"}),
        (lambda fs: fs.scoped("d").move("a", "c"), {"d/c"}, {"d/a"}, {"d/a"}),
        (lambda fs: fs.delete_directory("d", recursive=True), set(), set(), OLD),
        (apply_a_draft, NEW, OLD, OLD),
        (mirror_into, NEW, set(), OLD),
    ],
)
def test_no_call_goes_around_the_required_methods(store, change, written, opened, deleted):
    Filesystem(store).write_many({"d/a": "1", "d/b": "2"})
    fs, seen = spy_on(store)
    change(fs)
    assert seen == {"write": written, "open": opened, "delete": deleted}


def test_a_copy_out_of_a_view_is_read_through_it(store):
    fs, seen = spy_on(store)
    fs.write("a", "1")
    copy_between_filesystems(fs, "a", Filesystem(store), "b")
    assert seen["open"] == {"a"}


def test_fast_paths_are_not_inherited():
    fs, seen = spy_on(MemoryAdapter(), base=Guard)
    fs.write_many({"a": "1"})
    fs.copy("a", "b")
    fs.move("b", "c")
    assert seen == {"write": {"a", "b", "c"}, "open": {"a", "b"}, "delete": {"b"}}


def test_a_view_that_opts_in_keeps_a_move_a_rename(tmp_path):
    class Fast(View, fast_reads=True, fast_writes=True, fast_deletes=True):
        pass

    fs = Filesystem(Fast(LocalAdapter(tmp_path)))
    fs.write("a", "1")
    inode = (tmp_path / "a").stat().st_ino
    fs.move("a", "b")
    assert (tmp_path / "b").stat().st_ino == inode


def test_check_change_refuses_a_batch_and_a_draft_before_anything_is_written():
    class NoPrograms(View):
        def check_change(self, path, kind=None):
            if path.endswith(".exe"):
                raise AccessDeniedError(path=path)

    fs = Filesystem(NoPrograms(MemoryAdapter()))
    for target in (fs, fs.draft()):
        with pytest.raises(AccessDeniedError):
            target.write_many({"a.txt": "1", "b.exe": "2"})
        assert contents(target) == {}


def test_a_view_with_every_fast_path_still_checks_each_path_of_a_move():
    class NoPrograms(View, fast_reads=True, fast_writes=True, fast_deletes=True):
        def check_change(self, path, kind=None):
            if kind == "file" and path.startswith("bin/"):
                raise AccessDeniedError(path=path)

    fs = Filesystem(NoPrograms(MemoryAdapter()))
    fs.write("d/a", "1")
    for source, target in (("d/a", "bin/a"), ("d", "bin")):
        with pytest.raises(AccessDeniedError):
            fs.move(source, target)
    assert contents(fs) == {"d/a": b"1"}


def methods_of(kind):
    return {name for name, _ in inspect.getmembers(kind, inspect.isfunction) if name[0] != "_"}


METHODS = methods_of(ViewProtocol)
FILE = Entry("a", "file")
#: Each method of the contract, with arguments for it, by the check that it must make.
READS = {
    **dict.fromkeys(["stat", "list", "scan", "open", "read", "origin", "public_url"], ("a",)),
    **dict.fromkeys(["get_visibility", "read_link", "link_met"], ("a",)),
    "attributes": (FILE,),
    "signed_url": ("a", timedelta(hours=1)),
}
CHANGES = {
    **dict.fromkeys(["delete", "make_directory", "remove_directory"], ("a",)),
    "write": ("a", b""),
    "signed_upload": ("a", timedelta(hours=1), 1, "text/plain"),
    "write_many": ([Write("a", b"")],),
    "copy_from": (Origin(MemoryAdapter(), "b"), FILE, "a", WriteOptions()),
    "move": ("b", "a", True),
    "delete_many": ([FILE],),
    "remove_directories": ([Entry("a", "directory")],),
    "make_directories": ({"a": None},),
    "make_link": ("a", "b"),
    "append": ("a", b"1"),
    "truncate": ("a", 0, "v"),
    "set_attributes": ("a", Attributes(0o700)),
    "set_mode": ("a", 0o600),
    "set_visibility": ("a", "public"),
}
PLANS = {
    "admit": ([Intent("a", None, "file")],),
    "check_path": ("a", "file"),
    "check_removal": (Entry("a", "file"),),
}
UNCHECKED = {
    *("supports", "new_mode", "quotas", "addresses", "is_same_name", "is_public", "sweep", "close"),
    "changed_since",
}


def test_a_store_knows_nothing_of_what_views_say_to_each_other():
    assert METHODS - methods_of(Adapter) == {"admit", "quotas", "origin"}
    assert {*READS, *CHANGES, *PLANS, *UNCHECKED} == METHODS


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("name", [*READS, *CHANGES, *PLANS])
def test_every_method_is_checked_before_the_store_is_called(name, fast):
    class Untouchable:
        concurrency = 1

    class Checked(View, fast_reads=fast, fast_writes=fast, fast_deletes=fast):
        def check_read(self, path):
            if name in READS:
                raise AccessDeniedError(path=path)

        def check_change(self, path, kind=None):
            if name not in READS and path == "a":
                raise AccessDeniedError(path=path)

    method, arguments = getattr(Checked(Untouchable()), name), (READS | CHANGES | PLANS)[name]
    if name == "move" or (name in ("copy_from", "append", "truncate") and not fast):
        assert not method(*arguments)  # Declined, so the caller goes through `write`.
        return
    with pytest.raises(AccessDeniedError):
        raise next(iter(method(*arguments)))  # A batch may return its error.


def all_views(kind=ViewProtocol):
    for subclass in kind.__subclasses__():
        if subclass.__module__.startswith("vfs_core."):
            yield subclass
            yield from all_views(subclass)


#: For `View` and each view that is not one: what it leaves to defaults, which call its own methods.
LEFT_TO_DEFAULTS = {
    "View": {"check_path", "check_removal"},
    "Router": {"check_path", "check_removal", "close"},
    "Overlay": {
        *("write_many", "copy_from", "truncate"),
        *("make_directories", "check_path", "sweep", "is_public", "close", "signed_upload"),
        *("check_removal", "changed_since"),
    },
}
READ_PATHS = {"read", "scan", "origin"}
WRITE_PATHS = {"write_many", "copy_from", "append", "truncate"}
DELETE_PATHS = {"delete_many", "remove_directories"}
FAST_PATHS = READ_PATHS | WRITE_PATHS | DELETE_PATHS | {"move"}
#: For each subclass of `View`: the fast paths that it has opted into and does not override.
PASSED_STRAIGHT_ON = {
    "Guard": FAST_PATHS - {"scan", "move"},
    "PublicUrls": FAST_PATHS,
    "_AdmittedWhole": FAST_PATHS,
    "Quota": READ_PATHS,
    "StateDirectory": (READ_PATHS | DELETE_PATHS) - {"scan"},
    "Unmoved": set(),
    "Recorder": {"scan", "origin"},
    "_Expiring": READ_PATHS | DELETE_PATHS,
}


def passed_straight_on(view):
    chosen = (
        (READ_PATHS, view._fast_reads),
        (WRITE_PATHS, view._fast_writes),
        (DELETE_PATHS, view._fast_deletes),
        ({"move"}, view._renames),
    )
    return {name for names, is_fast in chosen if is_fast for name in names} - set(vars(view))


def test_every_view_accounts_for_every_method():
    """A new view or a new method fails here, until the tables above say what it does."""
    for module in pkgutil.walk_packages(vfs_core.__path__, "vfs_core."):
        import_module(module.name)
    views = list(all_views())
    roots = {view.__name__: set(vars(view)) for view in views if ViewProtocol in view.__bases__}
    roots["Overlay"] = roots.pop("Layers") | set(vars(Overlay))
    assert {name: METHODS - own for name, own in roots.items()} == LEFT_TO_DEFAULTS
    wrappers = [view for view in views if issubclass(view, View) and view is not View]
    assert {view.__name__: passed_straight_on(view) for view in wrappers} == PASSED_STRAIGHT_ON


def test_the_recorder_sees_every_change():
    # It declines that one, so a copy reaches it as writes. So does a finished upload.
    assert set(CHANGES) - set(vars(Recorder)) == {"copy_from", "signed_upload"}
    assert not passed_straight_on(Recorder) & set(CHANGES)
