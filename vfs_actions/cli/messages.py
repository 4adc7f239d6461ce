"""The library's advice, which names Python arguments, restated for a command line or a config."""

from __future__ import annotations

import re

_RESTATED = {
    "pass allow_empty=True": "pass --allow-empty",
    "pass delete=True": "pass --delete",
    "history=True cannot": "--history cannot",
    "use delete_history": "use prune --erase-history",
    "delete that history first": "erase it first, with prune --erase-history --private",
    "to empty it use clear": "delete what is in it",
    "recover() tries again": "undo --interrupted tries again",
    "older_than must": "--older-than must",
    "a timedelta or seconds, ": "",
    "use at(revision).read_stream": "use cat --at",
    "open it with history=": "give it a history in a config",
    "open it without a View, or pass history=": "give it one in a config",
    "pass history= to keep": "set history in a config to keep",
    "pass history=": "set history in a config",
    "give history= a filesystem or a URL": "set its history to a folder or a URL",
    "history= must lie": "the history must lie",
    "create=True makes": "create = true in a config's options makes",
    "with create=True": "with create = true in a config's options",
    "fetch=False": "fetch is false",
    "or as ref=": "or as the option ref",
    "pass token= and ref=": "put the ref after '#', and the token in a config's options",
    "pass token=": "set token in a config's options",
    "pass anonymous=True": "set anonymous = true in a config's options",
    "anonymous=True": "anonymous = true",
    "pass known_hosts=": "set known_hosts in a config's options",
    "host_key_policy='auto_add'": 'host_key_policy = "auto_add"',
    "'reject', 'auto_add' or a paramiko policy": '"reject" or "auto_add"',
    "server_side_encryption='AES256'": 'server_side_encryption = "AES256"',
    "True, False or 'on_write'": 'true, false or "on_write"',
    "True or False": "true or false",
    "pass directory=": "set TMPDIR to a folder outside it",
    '. Or pass launcher=, or method="none" for no confinement': "",
    "read_only has a path": "--command-path has a path",
    "run_id must not be empty": "--run must not be empty",
}


def restated(reason: str) -> str:
    phrases = "|".join(map(re.escape, sorted(_RESTATED, key=len, reverse=True)))
    return re.sub(phrases, lambda found: _RESTATED[found[0]], reason)
