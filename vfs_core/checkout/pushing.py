"""Turning what was done in a checkout's folder into edits of the filesystem."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapters.local import LocalAdapter, databases
from vfs_core.checkout.sides import Side, Transfer
from vfs_core.entries import Attributes, Entry, kind_of
from vfs_core.errors import ConflictError
from vfs_core.operations import copies, files, spelling, steady
from vfs_core.operations.edits import Edit, Node
from vfs_core.views.protocol import origin


class Push:
    """Plans to land `work`: the folder's entry, or `None`, for each changed path."""

    def __init__(self, folder: Side, source: Side, work: Mapping[str, Entry | None]) -> None:
        self._folder, self._source = folder, source
        self._work = dict(work)
        self._found: Mapping[str, Entry | None] = source.seen
        self.transfer = Transfer(folder, source)

    def check(self) -> None:
        """Look at the filesystem as it is now. Raise if someone has changed one of the paths."""
        source, work = self._source, self._work
        # A parent that was made again with the default mode could be less private than it was.
        parents = {paths.parent(path) for path, entry in work.items() if entry} - work.keys()
        asked = [
            *work,
            *(p for p in parents if p in source.seen and source.seen[p].mode is not None),
        ]
        find, misspelled = files.finder(source.store), spelling.misspelled(source.store, work)

        def look(path: str) -> tuple[Entry | None, bool]:
            now = None if path in misspelled else find(path)
            return now, source.has_changed(path, now)

        looked = dict(
            zip(asked, in_parallel(look, asked, files.readers(source.store)), strict=True)
        )
        self._found = {path: now for path, (now, _) in looked.items()}
        stale = [
            path
            for path, (now, has_changed) in looked.items()
            if has_changed and not self._is_harmless(path, now)
        ]
        if stale:
            raise ConflictError("changed since it was checked out", paths=sorted(stale))
        # Even reading a copy of a database folds its log into it. Landing that would leave the
        # program that has the original open writing to deleted files.
        if in_use := [path for path in work if self._is_open_database(path)]:
            raise ConflictError("another program has this database open", paths=in_use)

    def _is_open_database(self, path: str) -> bool:
        database = self._source.seen.get(steady.database_of(path) or path)
        if database is None or database.kind != "file" or database.size & databases.ODD_SIZE:
            return False
        store, inner = origin(self._source.store, database.path)
        return isinstance(store, LocalAdapter) and databases.is_open(store._root, inner)

    def _is_harmless(self, path: str, now: Entry | None) -> bool:
        """Whether someone's change can stand. If it is the folder's own, that needs no edit."""
        if path not in self._work:
            return kind_of(now) == "directory"
        if (entry := self._work[path]) is None and now is None:
            self.transfer.gone(path)
        elif entry is None or now is None or (content := self._shared_content(entry, now)) is None:
            return False
        else:
            self.transfer.expect(entry, content)
            self.transfer.arrived(now)
        del self._work[path]
        return True

    def _shared_content(self, entry: Entry, now: Entry) -> bytes | None:
        """Return the content of the folder's `entry`, if the filesystem's `now` is the same."""
        if entry.kind != now.kind or now.mode not in (None, entry.mode):
            return None
        content = self._folder.content_of(entry)
        return content if content == self._source.content_of(now) else None

    def edits(self) -> list[Edit]:
        moves = self._moves()
        edits = []
        for path, entry in self._work.items():
            found, source = self._found.get(path), moves.get(path)
            if entry is None:
                after = None
            elif source is not None and (moved := self._found[source]) is not None:
                self.transfer.expect(entry, content := self._folder.contents[source])
                after = Node.of(moved)._replace(content=content if entry.kind == "symlink" else b"")
            else:
                after = self.transfer.copy_of(entry, partial(self._attributes, found))
            edits.append(Edit(path, Node.or_none(found), after, source))
        return edits

    def _moves(self) -> dict[str, str]:
        """Map new paths to the deleted ones that held the same, so that they keep their ACLs."""
        folder = self._folder
        gone: dict[object, list[str]] = {}
        for path, entry in self._work.items():
            if entry is None and (was := folder.seen[path]).kind != "directory":
                for name in (was.name, None) if was.size else (was.name,):
                    gone.setdefault((folder.contents[path], was.mode, name), []).append(path)
        sizes = {folder.seen[path].size for same in gone.values() for path in same}
        new = {
            path: (folder.content_of(entry), entry.mode)
            for path, entry in self._work.items()
            if entry
            and entry.kind != "directory"
            and entry.size in sizes
            and path not in folder.seen
        }
        moves: dict[str, str] = {}
        taken: set[str] = set()
        for same in gone.values():
            same.reverse()
        for by_name in (True, False):
            for path, key in new.items():
                same = gone.get((*key, paths.name_of(path) if by_name else None), [])
                while same and path not in moves:
                    source = same.pop()
                    if source not in taken and copies.is_one_place(
                        self._source.store, source, path
                    ):
                        moves[path] = source
                        taken.add(source)
        return moves

    def _attributes(self, found: Entry | None, entry: Entry) -> Attributes:
        """Keep all that the filesystem has for `found`, but for a mode that has been changed."""
        store, path = self._source.store, entry.path
        if entry.kind == "symlink":
            return Attributes()
        if found is None or found.kind != entry.kind:
            if entry.mode == self._folder.store.new_mode(entry.kind, path):
                return Attributes()
            # S3 keeps a mode in an object's metadata, but only for a write that gives all of that.
            return Attributes(entry.mode, extras=None if store.supports("modes", path) else ())
        mode = None if entry.mode == self._folder.seen[path].mode else entry.mode
        if entry.kind == "directory":
            return Attributes(mode)
        kept = files.rewriting(store, found)
        return Attributes(
            kept.mode if mode is None else mode,
            None,
            kept.content_type,
            kept.visibility,
            store.attributes(found).extras if kept.metadata else kept.extras,
        )

    def directories_to_keep(self) -> Iterator[Edit]:
        """Yield edits for emptied directories, which on S3 would vanish with their last file."""
        emptied = {paths.parent(path) for path, entry in self._work.items() if entry is None}
        for path in emptied - self._work.keys() - {""}:
            if self._source.store.supports("implicit_directories", path) and not any(
                self._folder.store.list(path)
            ):
                yield Edit(path, Node.of(Entry(path, "directory")), Node("directory"))
