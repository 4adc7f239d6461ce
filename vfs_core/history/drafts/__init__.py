"""Saved drafts as the history keeps them. `vfs_core.draft` gives their rows a meaning."""

DRAFTS = "drafts"
#: Those of `Filesystem.draft(name)`, and the previews that wait for approval.
NAMED, PREVIEWS = f"{DRAFTS}/named", f"{DRAFTS}/previews"
