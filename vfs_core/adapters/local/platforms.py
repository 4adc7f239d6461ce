"""The system calls of this platform. On POSIX `system` is `os` itself, so it adds no cost.

Call `system` for anything that takes a descriptor, and `os` for the rest. `patiently` wraps a step
that checks a file and then replaces or removes it. Windows refuses that while another program has
the file open, and the whole step is then tried again.
"""

import sys

if sys.platform == "win32":
    from vfs_core._support.nt import patiently
    from vfs_core.adapters.local.windows import acl
    from vfs_core.adapters.local.windows import calls as system
else:
    import os as system
    from typing import TypeVar

    from vfs_core.adapters.local import acl

    _Step = TypeVar("_Step")

    def patiently(step: _Step) -> _Step:
        return step


__all__ = ["acl", "patiently", "system"]
