"""The upload forms that this process has signed. Looking at a path finishes its upload."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import Lock
from vfs_core.adapter import Adapter, Origin
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT, VFSError

#: Where posts wait. It has a temporary file's name, so no path reaches it and no listing shows it.
DIRECTORY = ".vfs-uploads-not-yet-finished.tmp"
#: Ends the name of an empty file which says that a form's post has been dealt with.
DONE = ".done"
#: Any forms beyond these are left to `finish_upload`, or to a sweep.
_MOST_FORMS = 4096


class Form(NamedTuple):
    #: The upload's path, in the store that takes the post.
    place: Origin
    key: str
    #: The time after which no post can still arrive.
    deadline: float
    #: Lands the post through the views that signed the form.
    finish: Callable[[Entry], object]

    def directories(self) -> Iterator[tuple[str, str]]:
        """Yield the address and the name of the upload's path, and of each directory above it."""
        store, path = self.place
        for each in (path, *paths.ancestors(path), ""):
            yield from ((address, each) for address in store.addresses(each))


_lock = Lock()
#: By key, oldest first.
forms: dict[str, Form] = {}
_at_or_below: dict[str, dict[str, Form]] = {}


def add(form: Form) -> None:
    with _lock:
        forms[form.key] = form
        for address, _ in form.directories():
            _at_or_below.setdefault(address, {})[form.key] = form
        oldest = next(iter(forms))
    if len(forms) > _MOST_FORMS:
        forget(oldest)


def forget(key: str) -> None:
    with _lock:
        form = forms.pop(key, None)
        for address, _ in form.directories() if form else ():
            del _at_or_below[address][key]
            if not _at_or_below[address]:
                del _at_or_below[address]


def directory_for(path: str) -> str:
    """Return where the posts for `path`, and for all below it, wait."""
    # S3 fills in `${filename}` in a form's key, and a browser rewrites line breaks in a field.
    for character in "%$\r\n":
        path = path.replace(character, f"%{ord(character):02X}")
    return f"{DIRECTORY}/{path}" if path else DIRECTORY


def waiting_in(store: Adapter, path: str) -> dict[str, Entry]:
    """Return all that is in `directory_for(path)`, by key."""
    with suppress(*ABSENT):
        return {entry.path: entry for entry in store.scan(directory_for(path))}
    return {}


def finish_within(store: Adapter, path: str) -> None:
    """Land what has been posted to this process's forms for `path` or below it."""
    with suppress(VFSError):  # The call that is looking reports its own errors.
        for address in store.addresses(path):
            if (first := _oldest(address)) is None:
                continue
            waiting = waiting_in(first.place.adapter, dict(first.directories())[address])
            for key, post in waiting.items():
                if form := _at_or_below.get(address, {}).get(key.removesuffix(DONE)):
                    if form.key + DONE not in waiting:
                        form.finish(post)
                    forget(form.key)
            now = time.time()
            while (form := _oldest(address)) and now > form.deadline:
                forget(form.key)


def _oldest(address: str) -> Form | None:
    with _lock:
        return next(iter(_at_or_below.get(address, {}).values()), None)
