"""`vfs review`: going through a draft or a run, and keeping or rejecting each file."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from vfs_actions.cli import records
from vfs_actions.cli.history import root_argument
from vfs_actions.cli.progress import progress_bar
from vfs_actions.cli.roots import Root, find_root
from vfs_actions.cli.session import Session, with_session
from vfs_actions.cli.terminal import CHANGE_COLOURS, Printer, escaped, listed, note
from vfs_actions.replies.wording import counted
from vfs_core import ConfigError, ConflictError, Effect, Filesystem, NotFoundError
from vfs_core.paths import ancestors, is_within

if TYPE_CHECKING:
    from vfs_actions.text.reviews import ReviewedFile

#: For each file that has been decided on, by its place in the list, whether it is kept.
Verdicts = dict[int, bool]

_KEYS = """\
y  keep this file          a  keep this and all that follow
n  reject this file        r  reject this and all that follow
s  decide another time     d  decide the rest another time
b  go back one file        q  quit, and change nothing"""
_YES = ("y", "yes")
_ANSWERS = (*"ynsbardq", "yes", "no", "quit")


class _Run:
    """Its changes are in the files already, so rejecting one undoes it."""

    def __init__(self, session: Session, fs: Filesystem, run: str) -> None:
        self._fs, self._actor = fs, session.user
        self._ids = [record.id for record in records.select(fs, (), run, session.tenant)]
        self.title = f"Run {run}"

    def effect(self) -> Effect:
        return self._fs.effect_of(self._ids)

    def settle(self, files: Sequence[ReviewedFile], verdicts: Verdicts, merge: bool) -> str | None:
        if not (rejected := _paths(files, verdicts, False)):
            return None
        if staying := {p for n, f in enumerate(files) if verdicts.get(n, True) for p in _ends(f)}:
            with self._fs.draft() as trial:
                trial.undo(self._ids, paths=rejected, merge=merge)
                _require_apart(staying & {*rejected, *(each.path for each in trial.changes())})
        return self._fs.undo(self._ids, paths=rejected, merge=merge, actor=self._actor)


class _Draft:
    """Its changes are only staged, so keeping one applies it."""

    def __init__(self, session: Session, fs: Filesystem, name: str) -> None:
        if name not in fs.list_drafts():
            raise NotFoundError(f"no draft called {name[:50]!r} holds a change")
        self._draft, self._actor = session.enter_context(fs.draft(name)), session.user
        self._label = f"apply draft {name}"[:200]
        self.title = f"Draft {name}"

    def effect(self) -> Effect:
        return self._draft.effect()

    def settle(self, files: Sequence[ReviewedFile], verdicts: Verdicts, merge: bool) -> str | None:
        kept, rejected = (_paths(files, verdicts, verdict) for verdict in (True, False))
        for verdict, chosen in ((True, set(kept)), (False, set(rejected))):
            others = (f for n, f in enumerate(files) if verdicts.get(n) is not verdict)
            _require_apart({p for f in others for p in _ends(f) if chosen & {p, *ancestors(p)}})
        undo_id = None
        # Apply first: if that is refused, nothing has been discarded.
        if kept:
            undo_id = self._draft.apply(self._label, actor=self._actor, paths=kept, merge=merge)
        if rejected:
            self._draft.discard(paths=rejected)
        return undo_id


def _ends(file: ReviewedFile) -> tuple[str, ...]:
    return (file.path,) if file.to is None else (file.path, file.to)


def _paths(files: Sequence[ReviewedFile], verdicts: Verdicts, verdict: bool) -> list[str]:
    return [
        path for n, file in enumerate(files) if verdicts.get(n) is verdict for path in _ends(file)
    ]


def _require_apart(tied: set[str]) -> None:
    if tied:
        raise ConfigError(
            f"nothing was changed: {listed(sorted(tied))} cannot be decided alone, because a move"
            " or a directory ties it to another change"
        )


@click.command()
@root_argument
@click.option("--draft", metavar="NAME", help="A saved draft. What is kept is applied.")
@click.option("--run", metavar="RUN", help="A run, as for undo. What is rejected is undone.")
@click.option("--keep", multiple=True, metavar="PATH", help="Keep this file or directory.")
@click.option("--reject", multiple=True, metavar="PATH", help="Reject this file or directory.")
@click.option("--keep-all", is_flag=True, help="Keep all that is not rejected.")
@click.option("--reject-all", is_flag=True, help="Reject all that is not kept.")
@click.option("--merge", is_flag=True, help="Merge with later changes to other lines.")
@click.option("--stat", is_flag=True, help="Only show the summary.")
@with_session
def review(
    session: Session,
    root: str | None,
    draft: str | None,
    run: str | None,
    keep: Sequence[str],
    reject: Sequence[str],
    keep_all: bool,
    reject_all: bool,
    merge: bool,
    stat: bool,
) -> None:
    """Keep or reject each file of an agent's work.

    By default it takes the only saved draft, or if there is none the newest run. On a terminal it
    shows each file's diff and asks. Elsewhere it only shows them, unless flags decide. A file that
    is neither kept nor rejected stays as it is, for a later review.
    """
    has_flags = bool(keep or reject or keep_all or reject_all)
    if (draft is not None and run is not None) or (keep_all and reject_all):
        raise click.UsageError(
            "Give only one of --draft and --run, and of --keep-all and --reject-all."
        )
    if stat and has_flags:
        raise click.UsageError("--stat changes nothing, so it takes no decisions.")
    found, out = find_root(session, root, may_be_gone=True), Printer(session.json)
    work = _work(session, found.fs, draft, run)
    files = _files(work, found)
    asks = session.asks and sys.stdout.isatty() and not (has_flags or stat or session.json)
    if has_flags:
        rest = keep_all if keep_all or reject_all else None
        verdicts = _from_flags(found, files, keep, reject, rest)
    elif session.json:
        return out.json_list(_as_data(file, stat) for file in files)
    else:
        _print_summary(out, work.title, files)
        if not asks:
            for file in () if stat else files:
                out.line()
                out.diff_text(file.diff)
            return None
        verdicts = _ask(out, files)
        # An agent may still be writing to a draft. What is decided on must be what was shown.
        if verdicts and isinstance(work, _Draft):
            now = {(file, file.diff) for file in _files(work, found)}
            if stale := [files[n].path for n in verdicts if (files[n], files[n].diff) not in now]:
                raise ConflictError("nothing was done, as the draft has changed since", paths=stale)
    undo_id = _settle(work, files, verdicts, merge, asks)
    return _report(out, files, verdicts, undo_id)


def _work(session: Session, fs: Filesystem, draft: str | None, run: str | None) -> _Run | _Draft:
    if draft is None and run is None:
        if len(names := [name for name in fs.list_drafts() if fs.draft(name).changes()]) > 1:
            raise ConfigError(f"choose with --draft or --run; the drafts are {', '.join(names)}")
        draft, run = (names[0], None) if names else (None, records.newest_run(fs))
    return _Run(session, fs, run or "") if draft is None else _Draft(session, fs, draft)


def _files(work: _Run | _Draft, root: Root) -> list[ReviewedFile]:
    from vfs_actions.text.reviews import loaded, reviewed

    with progress_bar("Comparing"):
        files = reviewed(work.effect())
        return loaded((f for f in files if _is_at(f, root.narrowed())), room=0)


def _is_at(file: ReviewedFile, path: str) -> bool:
    return any(is_within(end, path) for end in _ends(file))


def _from_flags(
    root: Root,
    files: Sequence[ReviewedFile],
    keep: Sequence[str],
    reject: Sequence[str],
    rest: bool | None,
) -> Verdicts:
    kept, rejected = ({root.narrowed(path or ".") for path in each} for each in (keep, reject))
    verdicts: Verdicts = {} if rest is None else dict.fromkeys(range(len(files)), rest)
    named: Verdicts = {}
    # A path overrides a directory above it.
    for path in sorted(kept | rejected, key=lambda path: path.count("/") + bool(path)):
        if not (numbers := [n for n, file in enumerate(files) if _is_at(file, path)]):
            raise NotFoundError("there is no change to review at this path", path=path)
        exact = [n for n in numbers if path in _ends(files[n])]
        if path in kept & rejected or any(
            named.get(n, path in kept) != (path in kept) for n in exact
        ):
            raise click.UsageError(f"The change to {path!r} is both kept and rejected.")
        verdicts |= {n: path in kept for n in numbers if n not in named}
        named |= dict.fromkeys(exact, path in kept)
    return verdicts


def _as_data(file: ReviewedFile, is_brief: bool) -> dict[str, Any]:
    names = ("path", "kind", "to", "entry_kind", "lines_added", "lines_removed", "mixed", "diff")
    return {name: getattr(file, name) for name in (names[:-1] if is_brief else names)}


def _name(file: ReviewedFile) -> str:
    return " -> ".join(end + "/" * (file.entry_kind == "directory") for end in _ends(file))


def _print_summary(out: Printer, title: str, files: Sequence[ReviewedFile]) -> None:
    added, removed = sum(f.lines_added for f in files), sum(f.lines_removed for f in files)
    heading = f"{title}: {counted(len(files), 'file')}, "
    out.line((heading, "bold"), (f"+{added} ", "green"), (f"-{removed}", "red"))
    width = len(str(max(added, removed))) + 1
    # The name comes last, since it could be crafted to look like the other columns.
    for file in files:
        out.line(
            (f"  {file.kind:<9}", CHANGE_COLOURS[file.kind]),
            (f"{file.lines_added:+{width}} ", "green"),
            (f"{f'-{file.lines_removed}':>{width}}  ", "red"),
            _name(file),
        )


def _answer(question: str) -> str:
    """Ask on the terminal. The end of input counts as "q"."""
    sys.stdout.flush()
    print(question, end=" ", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    return line.strip().lower() if line else "q"


def _ask(out: Printer, files: Sequence[ReviewedFile]) -> Verdicts:
    verdicts: Verdicts = {}
    number = 0
    while number < len(files):
        out.line()
        out.diff_text(files[number].diff)
        question = f"({number + 1}/{len(files)}) Keep {escaped(_name(files[number]))}?"
        while (key := _answer(f"{question} [y,n,s,b,a,r,d,q,?]")) not in _ANSWERS:
            print(_KEYS, file=sys.stderr)
        key = key[0]
        if key == "q":
            return {}
        if key == "b":
            verdicts.pop(number := max(number - 1, 0), None)
            continue
        end = len(files) if key in "ard" else number + 1
        if key in "ynar":
            verdicts |= dict.fromkeys(range(number, end), key in "ya")
        number = end
    return verdicts


def _settle(
    work: _Run | _Draft, files: Sequence[ReviewedFile], verdicts: Verdicts, merge: bool, asks: bool
) -> str | None:
    """Act on the verdicts. After a conflict, a person can go on without answering all again."""
    while True:
        try:
            return work.settle(files, verdicts, merge)
        except ConflictError as conflict:
            stuck = [n for n in verdicts if not set(conflict.paths).isdisjoint(_ends(files[n]))]
            if conflict.paths:
                hint = " (see --merge)" * conflict.mergeable
                conflict.reason = f"nothing was changed, because of later changes{hint}"
            if not (asks and stuck):
                raise
            note(f"Someone else has since changed {listed(conflict.paths)}.")
            if not merge and _answer("Merge with their changes where possible? [y/N]") in _YES:
                merge = True
            elif _answer("Leave that undecided, and go on with the rest? [y/N]") in _YES:
                for number in stuck:
                    del verdicts[number]
            else:
                raise


def _report(
    out: Printer, files: Sequence[ReviewedFile], verdicts: Verdicts, undo_id: str | None
) -> None:
    groups = {
        name: [file.path for n, file in enumerate(files) if verdicts.get(n) is verdict]
        for name, verdict in (("kept", True), ("rejected", False), ("undecided", None))
    }
    counts = ", ".join(f"{len(paths):,} {name}" for name, paths in groups.items() if paths)
    way_back = f" To take this back, undo {records.short_id(undo_id)}." if undo_id else ""
    text = f"{counts}.{way_back}" if verdicts else "Nothing was changed."
    out.result({**groups, "undo_id": undo_id}, text)
