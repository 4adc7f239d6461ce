"""Checking an image, and making it one that model providers accept, by Pillow."""

from __future__ import annotations

import io
from typing import Any

from PIL import Image, ImageOps, UnidentifiedImageError

from vfs_actions.documents import limits
from vfs_actions.documents.limits import Unreadable

_ACCEPTED = ("PNG", "JPEG", "GIF", "WEBP")
_PLAIN_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
_ORIENTATION = 0x0112

Image.init()


def fitted(data: bytes) -> tuple[bytes, str, str]:
    """Return an image to send, its media type, and how it differs from `data`."""
    try:
        return _fitted(Image.open(io.BytesIO(data), formats=(*_ACCEPTED, "TIFF", "BMP")), data)
    except (UnidentifiedImageError, OSError, SyntaxError):
        raise Unreadable("it is damaged or cut short") from None


def _fitted(image: Any, data: bytes) -> tuple[bytes, str, str]:
    # A phone's JPEG may hold a depth map or a preview as a second picture.
    kind = "JPEG" if image.format == "MPO" else image.format
    has_frames = kind != "JPEG" and getattr(image, "is_animated", False)
    (width, height), side = image.size, min(max(image.size), limits.MAX_IMAGE_SIDE)
    is_accepted = kind in _ACCEPTED and image.mode in _PLAIN_MODES and not has_frames
    is_small = side == max(image.size) and len(data) <= limits.MAX_IMAGE_BYTES
    image.draft(None, (max(width * side // max(width, height), 1), 1))
    image.load()
    turn = image.getexif().get(_ORIENTATION, 1)
    if is_accepted and is_small and turn == 1:
        return data, f"image/{kind.lower()}", f"{width} by {height} pixels."
    if turn in (5, 6, 7, 8):
        width, height = height, width
    ImageOps.exif_transpose(image, in_place=True)
    kind = kind if kind in _ACCEPTED else "PNG"
    if image.mode.startswith("I;16"):  # `convert` would clip these, not scale them.
        image = image.convert("I").point(lambda level: level / 256).convert("L")
    if image.mode not in ("L", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    while True:
        if (scale := side / max(image.size)) < 1:
            # `thumbnail` can round a thin image down to no pixels.
            size = tuple(max(round(length * scale), 1) for length in image.size)
            image = image.resize(size, reducing_gap=2)
        image.save(saved := io.BytesIO(), kind, quality=85, compress_level=3, icc_profile=None)
        if saved.tell() <= limits.MAX_IMAGE_BYTES:
            break
        side = side * 3 // 4
    note = f"{width} by {height} pixels"
    if image.size != (width, height):
        note += f", scaled to {image.width} by {image.height}"
    note += ". Only the first frame is shown." if has_frames else "."
    return saved.getvalue(), f"image/{kind.lower()}", note
