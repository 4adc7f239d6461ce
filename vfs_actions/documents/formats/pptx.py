"""The slides of a PowerPoint file, with their tables, charts and notes, by python-pptx."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from pptx.oxml import parse_xml
from pptx.package import Package

from vfs_actions.documents.formats import one_line, table_row

_TEXT = "{http://schemas.openxmlformats.org/drawingml/2006/main}t"


def lines(data: bytes) -> Iterator[str]:
    # `pptx.Presentation` would refuse a slide show or a template.
    package: Any = Package.open(io.BytesIO(data))
    slides = package.main_document_part.presentation.slides
    for number, slide in enumerate(slides, 1):
        hidden = ", hidden" * (slide.element.get("show") in ("0", "false"))
        yield f"[Slide {number} of {len(slides)}{hidden}]"
        yield from _shapes(slide.shapes)
        for relation in slide.part.rels.values():
            role = relation.reltype.rpartition("/")[2]
            if label := {"diagramData": "Diagram", "comments": "Comment"}.get(role):
                texts = parse_xml(relation.target_part.blob).iter(_TEXT, "{*}text")
                yield f"[{label}] {one_line(' '.join(each.text or '' for each in texts))}"
        if slide.has_notes_slide:
            frame = slide.notes_slide.notes_text_frame
            notes = _shapes(slide.notes_slide.shapes) if frame is None else [frame.text]
            if text := one_line(" ".join(notes)):
                yield f"[Notes] {text}"


def _shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _shapes(shape.shapes)
        elif getattr(shape, "has_table", False):
            yield from (table_row(cell.text for cell in row.cells) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)
        elif shape.has_text_frame and (text := shape.text_frame.text.strip()):
            yield text.replace("\v", "\n")


def _chart(chart: Any) -> Iterator[str]:
    yield f"[Chart] {chart.chart_title.text_frame.text if chart.has_title else ''}".strip()
    # python-pptx does not know every kind of plot, and one must not cost the other slides.
    with suppress(ValueError, NotImplementedError):
        for plot in chart.plots:
            yield table_row(["", *map(str, plot.categories)])
            for series in plot.series:
                values = ("" if value is None else f"{value:.15g}" for value in series.values)
                yield table_row([series.name, *values])
