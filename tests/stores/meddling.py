"""A memory store on which a test can act between any two calls of the library's."""

from collections import Counter

from vfs_core import Filesystem, MemoryAdapter


class Meddling(MemoryAdapter):
    def __init__(self):
        super().__init__()
        self.reads = Counter()
        self._waiting = []

    def before(self, call, prefix, act):
        """Run `act` once, just before the next "write" or "delete" of a path with `prefix`."""
        self._waiting.append((call, prefix, act))

    def _meddle(self, call, path):
        for waiting in self._waiting:
            if waiting[0] == call and path.startswith(waiting[1]):
                self._waiting.remove(waiting)
                return waiting[2]()
        return None

    def read(self, path, *arguments):
        self.reads[path] += 1
        return super().read(path, *arguments)

    def write(self, path, *arguments):
        self._meddle("write", path)
        return super().write(path, *arguments)

    def delete(self, path, *arguments):
        self._meddle("delete", path)
        return super().delete(path, *arguments)


def two_users():
    """The store, and two filesystems on it that share nothing else."""
    store = Meddling()
    return store, Filesystem(store), Filesystem(store)


def fail(error):
    def act():
        raise error

    return act
