"""One module for each format. They run in the worker process.

Each has `lines(data)`, which yields the file's text and raises `Unreadable` if there is more that
it cannot give. `images` has `fitted(data)` instead.
"""

from collections.abc import Iterable


def one_line(text: str) -> str:
    return " ".join(text.split())


def table_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(one_line(cell).replace("|", "\\|") for cell in cells) + " |"
