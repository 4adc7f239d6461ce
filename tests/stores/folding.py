"""A store that, like a Mac's disk, ignores letter case and Unicode form but keeps each spelling."""

import unicodedata
from contextlib import suppress

from vfs_core import Adapter, MemoryAdapter, VFSError, paths
from vfs_core.adapter import PLAIN_WRITE, LinkMet


def fold(path):
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", path).casefold())


def _on_stored_path(name):
    def method(self, path, *arguments, **options):
        return self._call(getattr(self.inner, name), path, *arguments, **options)

    return method


class FoldingAdapter(Adapter):
    """Wraps `inner`, a new memory store by default. Use it as `Filesystem(FoldingAdapter())`.

    As on a real disk, an overwrite keeps the old spelling, a rename can change it, and entries
    and errors are spelled as they were asked for.
    """

    def __init__(self, inner=None):
        self.inner = inner or MemoryAdapter()
        self.capabilities = self.inner.capabilities - {"signed_url", "signed_upload"}

    def _stored(self, path):
        stored = ""
        for name in path.split("/") if path else ():
            with suppress(VFSError):
                listed = (entry.name for entry in self.inner.list(stored))
                name = next((each for each in listed if fold(each) == fold(name)), name)
            stored = paths.join(stored, name)
        return stored

    def _call(self, method, path, *arguments, **options):
        try:
            return method(self._stored(path), *arguments, **options)
        except LinkMet as signal:
            signal.link = signal.path = "/".join(path.split("/")[: signal.link.count("/") + 1])
            raise
        except VFSError as error:
            if fold(error.path or "") == fold(path):
                error.path = path
            raise

    def is_same_name(self, path, other):
        return fold(path) == fold(other)

    def stat(self, path):
        return self._call(self.inner.stat, path).at(path)

    def list(self, path):
        return [each.at(paths.join(path, each.name)) for each in self._call(self.inner.list, path)]

    def open(self, path):
        entry, reader = self._call(self.inner.open, path)
        return entry.at(path), reader

    def write(self, path, content, options=PLAIN_WRITE):
        return self._call(self.inner.write, path, content, options).at(path)

    def append(self, path, data):
        entry = self._call(self.inner.append, path, data)
        return entry and entry.at(path)

    def truncate(self, path, size, if_version):
        entry = self._call(self.inner.truncate, path, size, if_version)
        return entry and entry.at(path)

    def make_link(self, path, target):
        return self._call(self.inner.make_link, path, target).at(path)

    def attributes(self, entry, with_acl=True):
        return self._call(lambda at: self.inner.attributes(entry.at(at), with_acl), entry.path)

    def move(self, source, path, overwrite):
        target = self._stored(path)
        if target == self._stored(source):
            target = paths.join(paths.parent(target), paths.name_of(path))
            if target == self._stored(source):
                return True
        return self._call(self.inner.move, source, target, overwrite)

    def new_mode(self, kind, path):
        return self.inner.new_mode(kind, path)

    delete = _on_stored_path("delete")
    make_directory = _on_stored_path("make_directory")
    remove_directory = _on_stored_path("remove_directory")
    read_link = _on_stored_path("read_link")
    set_mode = _on_stored_path("set_mode")
    set_attributes = _on_stored_path("set_attributes")
