"""`apply_patch` and `replace_text`, which change many files as one: all of them, or none."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import itemgetter
from typing import Any

from pydantic import Field

from vfs_actions.actions.changes import changed_since_read, file_path, last_seen
from vfs_actions.actions.read import EncodingName
from vfs_actions.actions.rewriting import after_edit, check_size, guess_note, refuse_converted
from vfs_actions.actions.search import file_filter, spelling_advice
from vfs_actions.definition.action import action
from vfs_actions.definition.errors import ActionError, listed, quoted
from vfs_actions.definition.models import Input, Output
from vfs_actions.definition.paths import (
    PathArguments,
    entry_at,
    relative_path,
    stored_spelling,
    with_last_slash,
)
from vfs_actions.definition.running import RunningContext
from vfs_actions.definition.seen import Seen, digest_of
from vfs_actions.replies.wording import LISTED_IN_DATA, counted, shown
from vfs_actions.search.contents import is_document
from vfs_actions.search.walk import VANISHED, Walk
from vfs_actions.text.decoding import BINARY_SAMPLE, WIDE_MARKS, identify, is_binary
from vfs_actions.text.edits import EditableText, line_ends_advice
from vfs_actions.text.encoding import TextError, encode_like
from vfs_actions.text.hunks import apply_hunks, new_content
from vfs_actions.text.patch_parsing import FilePatch, parse_patch
from vfs_core import (
    ConflictError,
    Draft,
    Entry,
    LimitError,
    VFSError,
    copy_between_filesystems,
    paths,
)
from vfs_core._support.concurrency import in_parallel

_MAX_PATCH_CHARS = 16 << 20
_MAX_BYTES_WRITTEN = 1 << 30
_FILES_SHOWN = 50
_WORKERS = 16


class FilesChanged(Output):
    #: How many files changed.
    changed: int
    #: The first of them, each with its `path`.
    files: list[dict[str, Any]]


class _Batch:
    """Changes staged on a draft, and what the model will have seen once they are applied."""

    def __init__(self, context: RunningContext, draft: Draft) -> None:
        self.context, self.draft = context, draft
        self.files: list[dict[str, Any]] = []
        self._lines: list[tuple[str, str]] = []
        self._room = _MAX_BYTES_WRITTEN
        #: How many files to work on at once. On a remote store, most of the time is waiting.
        self.workers = _WORKERS if context.fs.supports("remote") else 1
        self._seen: dict[str, Seen | None] = {}
        self._moved_while_stale: set[str] = set()
        #: The temporary name of each file that `clear_the_way` has moved.
        self._set_aside: dict[str, str] = {}

    def check_source(self, path: str, is_copied: bool) -> bool:
        """Raise unless `path` is a file or a link. Return whether it is a stale file."""
        is_original = path in self._set_aside or (is_copied and self.context.fs.exists(path))
        kind = (self.context.fs if is_original else self.draft).stat(path, follow_links=False).kind
        if kind == "directory":
            raise TextError("It is a directory, and a patch is for files.")
        if is_original and kind == "file":
            return self.context.known_version(path) not in (
                None,
                self.context.fs.stat(path).version,
            )
        return kind == "file" and self.is_stale(path)

    def is_link(self, path: str) -> bool:
        entry = entry_at(self.draft, self._set_aside.get(path, path), follow_links=False)
        return entry is not None and entry.kind == "symlink"

    def clear_the_way(self, files: list[FilePatch]) -> None:
        """Give a temporary name to each file that must move before another can, as in a swap."""
        moves = {
            f.old: f.new for f in files if f.old and f.new and f.old != f.new and not f.is_copy
        }
        targets = set(moves.values())
        above_targets = paths.all_ancestors(targets)
        for number, source in enumerate(moves):
            blocked = targets.intersection((source, *paths.ancestors(source)))
            if (blocked or source in above_targets) and self.context.fs.exists(source):
                aside = self._set_aside[source] = f"{min(blocked, default=source)}.moving-{number}"
                self.draft.move(source, aside)
                self._seen[source] = None

    def is_stale(self, path: str) -> bool:
        """Whether someone has changed the file since the model read it."""
        if path not in self._seen and (known := self.context.known_version(path)) is not None:
            return known != self.draft.stat(path).version
        return path in self._moved_while_stale

    def read(self, path: str, encoding: str) -> bytes:
        refuse_converted(self.context, path, encoding)
        check_size(path, self.draft.stat(path).size, "edit")
        return self.draft.read(path)

    def write(self, path: str, old: bytes, new: bytes) -> None:
        self._room -= len(new)
        if self._room < 0:
            raise LimitError("one call may rewrite at most 1 GiB of files")
        seen = self._seen[path] if path in self._seen else last_seen(self.context, path)
        is_current = seen is not None and not self.is_stale(path)

        def replaced(now: bytes) -> bytes:
            if now != old:
                raise ConflictError(path=path)
            return new

        # Unlike `write`, this keeps the file's metadata, headers and S3 ACL.
        entry = self.draft.update(path, replaced)
        if seen is not None and is_current:
            self._seen[path] = after_edit(seen, entry.version, old, new)

    def make_room(self, path: str) -> None:
        """Raise if something is at `path`, unless it is a directory that this batch has emptied."""
        if entry_at(self.draft, path, follow_links=False) is None:
            return
        had_files = any(gone != path and paths.is_within(gone, path) for gone in self._seen)
        below = self.draft.list_contents(path, recursive=True) if had_files else ()
        if not had_files or any(entry.kind != "directory" for entry in below):
            message = f"No file was changed: {quoted(path)} already exists."
            raise ActionError("already_exists", message, [path])
        self.draft.delete_directory(path, recursive=True)

    def create(self, path: str, data: bytes) -> None:
        entry = self.draft.write(path, data, overwrite=False)
        self._seen[path] = Seen.of(entry.version, digest_of(data))

    def move(self, old: str, new: str, is_stale: bool) -> None:
        if is_stale:
            self._moved_while_stale.add(new)
        is_as_it_was = old in self._set_aside or old not in self._seen
        seen = last_seen(self.context, old) if is_as_it_was else self._seen.pop(old)
        self._seen[new] = seen
        self.draft.move(self._set_aside.pop(old, old), new)
        self._seen.setdefault(old, None)

    def copy(self, old: str, new: str) -> None:
        """Copy `old` as it was before the patch, which is how git describes a copy."""
        source = self.context.fs if self.context.fs.exists(old) else self.draft
        if paths.is_within(old, new) or paths.is_within(new, old):
            copy_between_filesystems(source, old, self.draft, aside := f"{min(old, new)}.copying")
            self.draft.move(aside, new)
        else:
            copy_between_filesystems(source, old, self.draft, new)

    def delete(self, path: str) -> None:
        self.draft.delete(path)
        self._seen[path] = None

    def report(self, line: str, path: str, **facts: object) -> None:
        self._lines.append((path, line))
        self.files.append({"path": path} | facts)

    def land(self) -> str:
        """Apply the draft, and return a line about each file."""
        self.draft.apply()
        for path, seen in self._seen.items():
            # The note has the draft's version. Look up the real file's, if its content is the same.
            version = seen and seen.at(seen.current_version(self.context.fs, path))
            self.context.note_version(path, version)
        self.files.sort(key=lambda file: file["path"])
        # A file that was deleted and then added has its lines in that order.
        lines = [line for _, line in sorted(dict.fromkeys(self._lines), key=itemgetter(0))]
        others = len(lines) - _FILES_SHOWN
        return "\n".join(lines[:_FILES_SHOWN] + [f"... and {others:,} more"] * (others > 0))


@contextmanager
def _naming_file(path: str) -> Iterator[None]:
    try:
        yield
    except (TextError, LimitError) as error:
        message = f"No file was changed. In {quoted(path)}: {error.reason}"
        raise ActionError(error.code, message, [path]) from None


class ApplyPatch(Input):
    patch: str = Field(max_length=_MAX_PATCH_CHARS)
    encoding: EncodingName = ""


@action(mutates=True, paged=False)
def apply_patch(params: ApplyPatch, context: RunningContext) -> FilesChanged:
    """Change, add, delete and rename files with one unified diff or *** Begin Patch, all or
    none."""
    files = parse_patch(params.patch)
    names = PathArguments(context.absolute_root)
    with context.fs.draft() as draft:
        batch = _Batch(context, draft)
        for file in files:
            _settle_names(file, names, context)
            _refuse_withheld(file, context)
            context.note_paths(path for path in (file.old, file.new) if path)
        names.refuse_odd_new_names(draft.exists)
        files = _in_working_order(files)
        batch.clear_the_way(files)

        def patch(file: FilePatch) -> None:
            with _naming_file(file.new or file.old or ""):
                _patch_file(batch, file, params.encoding)

        are_independent = len({f.old for f in files if f.old == f.new}) == len(files)
        list(in_parallel(patch, files, batch.workers if are_independent else 1))
        lines = batch.land()
    count = len({file["path"] for file in batch.files})
    text = f"Changed {counted(count, 'file')}:\n{lines}"
    if not count:
        text = "Nothing changed: the patch leaves every file as it is."
    return FilesChanged(text=text, changed=count, files=batch.files[:LISTED_IN_DATA])


def _settle_names(file: FilePatch, names: PathArguments, context: RunningContext) -> None:
    """Replace the names in a patch's headers with the paths that they mean."""
    if file.has_prefixes:
        file.old, file.new = _without_prefixes(file, context)
    old, new = (
        None if name is None else file_path(with_last_slash(names.take(name), name))
        for name in (file.old, file.new)
    )
    file.old, file.new = (name and stored_spelling(context.fs, name) for name in (old, new))
    if old != new and file.old == file.new:
        file.new = new  # A rename from one spelling to the other.


def _without_prefixes(file: FilePatch, context: RunningContext) -> tuple[str | None, str | None]:
    old, new = file.old, file.new
    if (old or "a/").startswith("a/") and (new or "b/").startswith("b/"):
        return old and old[2:], new and new[2:]

    def exists(name: str) -> bool:
        with suppress(ActionError):
            return context.fs.exists(relative_path(name, context.absolute_root))
        return False

    if old is None or new is None or old == new:
        # `diff -ruN before after` starts each name with a folder that need not be here.
        name = old or new or ""
        first, _, rest = name.partition("/")
        is_prefix = first in ("a", "b") or file.unused_name.partition("/")[2] == rest
        if rest and first and not exists(first) and (is_prefix or (old and exists(rest))):
            name = rest
        return old and name, new and name
    # `diff -u` names two copies of one file, such as `x.orig` and `x`, or `v1/x` and `v2/x`.
    if old.startswith(new) or new.startswith(old):
        return min(old, new, key=len), min(old, new, key=len)
    rest = old.partition("/")[2]
    is_shared = rest != "" and rest == new.partition("/")[2]
    found = list(filter(exists, [rest] * is_shared + [old, new]))
    if len(found) > 1:
        message = f"The patch could be for any of {listed(found)}. Give --- and +++ the same path."
        raise ActionError("ambiguous_match", message)
    return (found[0], found[0]) if found else (new, new)


def _refuse_withheld(file: FilePatch, context: RunningContext) -> None:
    """Raise if `file` is a deletion or a move, and the host has taken that action away."""
    needed = "delete" if file.new is None else "move"
    is_taken_away = file.old not in (None, file.new) and not file.is_copy
    if is_taken_away and f"{needed}_file" in context._transaction.policy.withheld:
        raise ActionError(
            "not_enabled", f"No file was changed: a patch cannot {needed} files here."
        )


def _in_working_order(files: list[FilePatch]) -> list[FilePatch]:
    """Put deletions first and moves next, to free their paths. Git lists files by name."""
    ranks, made = [], set()
    for file in files:
        # A series of patches may go on to move or delete a file that it has made or changed.
        frees_path = file.old not in (None, file.new) and not file.is_copy and file.old not in made
        ranks.append(int(file.new is not None) if frees_path else 2)
        made.add(
            file.new if file.new == file.old or not file.is_unified or not frees_path else None
        )
    return [file for _, file in sorted(zip(ranks, files, strict=True), key=lambda pair: pair[0])]


def _patch_file(batch: _Batch, file: FilePatch, encoding: str) -> None:
    old, new, draft = file.old, file.new, batch.draft
    # Where letter case is ignored, a file's new name can be its own.
    if new is not None and (old is None or old.casefold() != new.casefold()):
        batch.make_room(new)
    if old is None:
        assert new is not None
        batch.create(new, encode_like(None, new_content(file), encoding).data)
        _set_executable(draft, new, file.is_executable or None)
        batch.report(f"added {shown(new)}", path=new, kind="added")
        return
    is_stale = batch.check_source(old, file.is_copy)
    if new is None:
        if file.hunks:
            text = EditableText(batch.read(old, encoding), encoding)
            apply_hunks(text, file, not is_stale)
            if text.content:
                raise TextError("The patch deletes this file, but does not list all of its lines.")
        elif is_stale:
            raise changed_since_read(old)
        batch.delete(old)
        batch.report(f"deleted {shown(old)}", path=old, kind="deleted")
        return
    if file.hunks and new != old and not file.is_copy and batch.is_link(old):
        # From its new place, the link may lead to another file.
        raise TextError("It is a link. Edit the file that it leads to, and move it separately.")
    if file.is_copy:
        batch.copy(old, new)
    elif new != old:
        batch.move(old, new, is_stale)
    has_changed, note = _set_executable(draft, new, file.is_executable), ""
    if file.hunks:
        data = batch.read(new, encoding)
        text = EditableText(data, encoding)
        note = " (whitespace was ignored to match)" * apply_hunks(text, file, not is_stale)
        note += guess_note(text.encoding)
        if (edited := text.to_bytes()) != data:
            batch.write(new, data, edited)
            has_changed = True
    if new != old:
        verb = "copied" if file.is_copy else "moved"
        batch.report(f"{verb} {shown(old)} to {shown(new)}{note}", path=new, kind=verb, source=old)
    elif has_changed:
        batch.report(f"modified {shown(new)}{note}", path=new, kind="modified")


def _set_executable(draft: Draft, path: str, wanted: bool | None) -> bool:
    """Let those who can read a file run it, or let nobody. Return whether its mode changed."""
    if wanted is None or not draft.supports("modes") or (mode := draft.stat(path).mode) is None:
        return False
    if bool(mode & 0o100) == wanted:
        return False
    draft.set_mode(path, mode | (mode & 0o444) >> 2 if wanted else mode & ~0o111)
    return True


class ReplaceText(Input):
    glob: str = Field(min_length=1, description="Such as *.py or src/**")
    old_text: str = Field(min_length=1)
    new_text: str
    whole_word: bool = False
    include_ignored: bool = False
    encoding: EncodingName = ""


class Replaced(FilesChanged):
    replacements: int
    #: The first of the files that could not be searched.
    skipped: list[str]


@action(mutates=True, paged=False)
def replace_text(params: ReplaceText, context: RunningContext) -> Replaced:
    """Replace exact text everywhere in the files of a glob, all or none. Honours .gitignore."""
    old, new = params.old_text, params.new_text
    wanted, descend = file_filter(_as_named(params.glob, context), "", context)
    walk = Walk(context, "", include_ignored=params.include_ignored, descend=descend)
    # ASCII is the same bytes in every encoding but UTF-16 and UTF-32.
    needed = max(re.findall("[ -~]+", old), key=len, default="").encode()
    skipped: list[str] = []
    entries = (e for e in walk if e.kind == "file" and (wanted is None or wanted(e.path)))

    def replace_in(entry: Entry) -> bool:
        """Stage one file's change. Return whether it holds the old text."""
        if time.monotonic() > context.deadline:
            raise _out_of_time()
        path, sample = entry.path, walk.fetch(entry)
        if not (sample is None or _may_hold(sample, needed) or is_document(context, path, sample)):
            return False
        if (found := _text_of(batch, path, sample, params.encoding)) is None:
            skipped.append(path)
            return False
        text, data = found
        with _naming_file(path):
            if not text._contains(old, params.whole_word):
                return False
            if count := text.replace(old, new, every=True, whole_word=params.whole_word):
                batch.write(path, data, text.to_bytes())
                line = f"{shown(path)}: {count:,}{guess_note(text.encoding)}"
                batch.report(line, path, replacements=count)
        return True

    with context.fs.draft() as draft:
        batch = _Batch(context, draft)
        matches = list(in_parallel(replace_in, entries, batch.workers))
        if walk.stopped_at:
            raise _out_of_time()
        lines = batch.land()
    replacements = sum(file["replacements"] for file in batch.files)
    context.note_paths(file["path"] for file in batch.files)
    searched = len(matches) - len(skipped)
    skipped = sorted(skipped + walk.unreadable)
    notes = (
        f"\n[Not searched, as binary, a document, too large or unreadable: {listed(skipped)}]"
        * bool(skipped)
    )
    if walk.met_ignored:
        notes += "\n[Paths in .gitignore were skipped: set include_ignored to change them too]"
    if not any(matches):
        glob = quoted(params.glob, 80)
        message = f"old_text is not in the {counted(searched, 'file')} of {glob}."
        message += line_ends_advice() * ("\r" in old)
        if skipped and not searched:
            message = f"No file of {glob} can be edited as text."
        elif not matches:
            advice = spelling_advice(params.glob) or " For all in a directory, write DIRECTORY/**."
            message = f"No file matches the glob {glob}.{advice}"
        raise ActionError("no_match", message + notes)
    summary = (
        f"Made {counted(replacements, 'replacement')} in {counted(len(batch.files), 'file')}:\n"
    )
    if not replacements:
        summary = "Nothing changed: the new text is the same as the old."
        summary += line_ends_advice() * ("\r" in old + new)
    return Replaced(
        text=summary + lines + notes,
        changed=len(batch.files),
        files=batch.files[:LISTED_IN_DATA],
        replacements=replacements,
        skipped=skipped[:LISTED_IN_DATA],
    )


def _as_named(glob: str, context: RunningContext) -> str:
    """Take brackets literally if a path has them, so that `[id]/x` does not also change `d/x`."""
    if found := re.match(r".*\][^/]*", glob):
        with suppress(ActionError, VFSError):
            if context.fs.exists(relative_path(found[0], context.absolute_root)):
                return glob.replace("[", "[[]")
    return glob


def _may_hold(data: bytes, needed: bytes) -> bool:
    """A quick test on a file's raw bytes, which spares decoding most files."""
    return needed in data or data.startswith(WIDE_MARKS) or data.find(0, 0, BINARY_SAMPLE) >= 0


def _text_of(
    batch: _Batch, path: str, sample: bytes | None, encoding: str
) -> tuple[EditableText, bytes] | None:
    """Return a file's text and bytes, or `None` if it cannot be edited as text."""
    if sample is not None and is_binary(sample, encoding, forced=False):
        return None
    with suppress(TextError, ActionError, *VANISHED):
        data = batch.read(path, encoding)
        # `encoding` is given for many files at once, so it applies only where ours would be a
        # guess.
        if encoding and not (found := identify(data)).is_guess and not data.isascii():
            encoding = found.name
        return EditableText(data, encoding), data
    return None


def _out_of_time() -> ActionError:
    return ActionError("limit", "No file was changed: that took too long. Give a narrower glob.")
