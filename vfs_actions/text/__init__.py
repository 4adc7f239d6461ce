"""Files as text: decoding, edits that keep every other byte, and diffs."""

from vfs_actions.text.decoding import Decoded, decode, is_binary
from vfs_actions.text.diffs import MAX_DIFF_BYTES, unified_diff
from vfs_actions.text.edits import (
    AmbiguousMatchError,
    Edit,
    EditedText,
    NoMatchError,
    TextError,
    appended,
    apply_edits,
    encode_like,
)

__all__ = [
    "MAX_DIFF_BYTES",
    "AmbiguousMatchError",
    "Decoded",
    "Edit",
    "EditedText",
    "NoMatchError",
    "TextError",
    "appended",
    "apply_edits",
    "decode",
    "encode_like",
    "is_binary",
    "unified_diff",
]
