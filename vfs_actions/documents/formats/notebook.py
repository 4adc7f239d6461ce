"""The cells of a Jupyter notebook, with the text of their outputs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def lines(data: bytes) -> Iterator[str]:
    notebook = json.loads(data)
    if "nbformat" not in notebook:
        raise ValueError("not a notebook")
    for number, cell in enumerate(notebook["cells"], 1):
        yield f"[Cell {number}: {cell['cell_type']}]"
        yield "".join(cell["source"]).rstrip("\n")
        for output in cell.get("outputs", ()):
            yield "[Output]"
            yield _COLOUR.sub("", _output(output)).rstrip("\n")


def _output(output: dict[str, Any]) -> str:
    if output.get("output_type") == "error":
        return "\n".join(output.get("traceback") or [f"{output['ename']}: {output['evalue']}"])
    forms = output.get("data", {})
    text = output.get("text") or forms.get("text/markdown") or forms.get("text/plain")
    others = (form for form in forms if form.startswith("image/") or not text)
    return "".join(text or "") + "".join(f" [{form}, not shown]" for form in others)
