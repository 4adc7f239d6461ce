"""The bounds on one conversion, and the error for a file that cannot be converted."""

from __future__ import annotations

MAX_FILE_BYTES = 128 << 20
#: For the parts of an Office file together, and for the content of a gzip stream.
MAX_UNPACKED_BYTES = 512 << 20
MAX_TEXT_BYTES = 16 << 20
MAX_MEMORY_BYTES = 1 << 30
#: A conversion is then killed. If it can, it stops a little before, with the text so far.
MAX_SECONDS = 20.0
MAX_AT_ONCE = 4

#: As base64 this is 5 MB, which is Anthropic's limit.
MAX_IMAGE_BYTES = 3_750_000
#: Anthropic takes no larger image once a conversation has more than 20.
MAX_IMAGE_SIDE = 2000

#: The reason for which most files are passed over.
BINARY = "it is binary"
OUT_OF_MEMORY = f"it needs over {MAX_MEMORY_BYTES >> 20:,} MiB of memory"
UNPACKS_TOO_LARGE = f"it unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB"
TOO_LONG = f"its text is over {MAX_TEXT_BYTES >> 20} MiB"
TOO_SLOW = "it takes too long to convert"


class Unreadable(Exception):
    """The file, or the rest of it, cannot be converted. The message is a clause that says why."""
