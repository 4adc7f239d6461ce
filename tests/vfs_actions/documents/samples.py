"""Documents and images, saved by the usual Python writers."""

import io
import json
import zipfile
import zlib
from datetime import date, datetime
from functools import cache

GREEK, JAPANESE = "Καλημέρα κόσμε", "請求書の合計"


def png(width, height, pixels):
    """Return an RGBA image, whose `pixels` are a zlib stream."""
    header = b"IHDR" + width.to_bytes(4) + height.to_bytes(4) + b"\x08\x06\0\0\0"
    chunks = header, b"IDAT" + pixels, b"IEND"
    framed = ((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


PNG = png(1, 1, zlib.compress(bytes(5)))


def saved(save, *arguments, **options):
    save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def picture(size=(40, 30), kind="PNG", mode="RGB", **options):
    from PIL import Image

    return saved(Image.new(mode, size, "red").save, kind, **options)


@cache
def word(title="Lease"):
    import docx

    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Acme Ltd"
    document.sections[0].footer.paragraphs[0].text = "Confidential"
    document.add_heading(title, 1)
    greeting = document.add_paragraph(f"{GREEK}, ")
    document.add_comment(greeting.add_run(JAPANESE), "Check this", author="Legal")
    for step in ("Sign", "Pay"):
        document.add_paragraph(step, "List Number")
    table = document.add_table(3, 2)
    for place, text in enumerate(["Item", "Price", "Tea", "5"]):
        table.cell(*divmod(place, 2)).text = text
    table.cell(2, 0).merge(table.cell(2, 1)).text = "No tax"
    document.add_paragraph("The end", "List Bullet")
    return saved(document.save)


@cache
def workbook(title="Budget"):
    import openpyxl
    from openpyxl.comments import Comment

    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title, sheet.oddHeader.center.text = title, "Acme Ltd"
    sheet.append(["Item", "Price", "Due", "Share"])
    sheet.append([JAPANESE, 0.1, date(2026, 3, 1), 0.125])
    sheet.append([GREEK, 0.2, datetime(2026, 3, 2, 9, 30), True])
    sheet["D2"].number_format = "0.0%"
    sheet["B5"], sheet["D5"] = "=SUM(B2:B3)", "late"
    sheet["B2"].comment = Comment("An estimate", "Finance")
    book.create_sheet("Old").sheet_state = "hidden"
    book["Old"]["C7"] = 7
    return saved(book.save)


@cache
def slides(title="Roadmap"):
    import pptx
    from pptx.chart.data import CategoryChartData
    from pptx.enum.chart import XL_CHART_TYPE

    deck, box = pptx.Presentation(), (0, 2_000_000, 4_000_000, 2_000_000)
    first, second = (deck.slides.add_slide(deck.slide_layouts[n]) for n in (1, 6))
    first.shapes.title.text, first.placeholders[1].text = title, f"{GREEK}\n{JAPANESE}"
    first.notes_slide.notes_text_frame.text = "Speak slowly"
    table = second.shapes.add_table(2, 2, *box).table
    for place, text in enumerate(["Item", "Price", "Tea", "5"]):
        table.cell(*divmod(place, 2)).text = text
    second.shapes.add_group_shape().shapes.add_textbox(*box).text = "In a group"
    figures = CategoryChartData()
    figures.categories = ["Q1", "Q2"]
    figures.add_series("Sales", (1.5, 2))
    chart = second.shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, *box, figures).chart
    chart.chart_title.text_frame.text = "Growth"
    return saved(deck.save)


def pdf(*pages, **options):
    """Each page is a line of text, or `None` for a scan."""
    from reportlab.lib.utils import ImageReader
    from reportlab.pdfbase.cidfonts import UnicodeCIDFont
    from reportlab.pdfbase.pdfmetrics import registerFont
    from reportlab.pdfgen.canvas import Canvas

    canvas = Canvas(file := io.BytesIO(), **options)
    for text in pages:
        if text is None:
            canvas.drawImage(ImageReader(io.BytesIO(picture())), 0, 0, 595, 842)
        elif text.startswith("note:"):
            canvas.textAnnotation(text.removeprefix("note:"))
        else:
            if not text.isascii():
                registerFont(UnicodeCIDFont("HeiseiMin-W3"))
                canvas.setFont("HeiseiMin-W3", 12)
            canvas.drawString(72, 720, text)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def notebook():
    outputs = [
        {"output_type": "stream", "name": "stdout", "text": ["2\n"]},
        {"output_type": "display_data", "data": {"image/png": "QUJD", "text/plain": ["<Figure>"]}},
        {"output_type": "error", "traceback": ["\x1b[31mKeyError\x1b[0m: 'x'"]},
    ]
    cells = [
        {"cell_type": "markdown", "metadata": {}, "source": ["# Plan\n", GREEK]},
        {"cell_type": "code", "metadata": {}, "outputs": outputs, "source": 'print("1" + 1)'},
    ]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}, indent=1).encode()
