"""What `read_file` and `grep` give for each kind of document, and for images."""

import gzip
import io
import os
import random
import shutil
import subprocess
import tarfile

import pytest

from tests.vfs_actions.documents import samples
from tests.vfs_actions.documents.samples import GREEK, JAPANESE, members_of, saved, zipped
from tests.vfs_actions.paging import joined, matches, pages
from tests.vfs_actions.search.test_search import answer, memory
from vfs_actions import ActionContext, Toolkit

WORD = f"""\
[Header] Acme Ltd
# Lease
{GREEK}, {JAPANESE}[Comment 1]
1. Sign
2. Pay
| Item | Price |
| Tea | 5 |
| No tax |  |
- The end
[Footer] Confidential
[Comment 1 by Legal] Check this
"""
WORKBOOK = f"""\
[Sheet Budget]
A1: Item | Price | Due | Share
A2: {JAPANESE} | 0.1 | 2026-03-01 | 12.5%
A3: {GREEK} | 0.2 | 2026-03-02 09:30:00 | TRUE
B5: {{=SUM(B2:B3)}} | D5: late
[Header] Acme Ltd
[Note on B2] An estimate
[Sheet Old, hidden]
C7: 7
"""
SLIDES = f"""\
[Slide 1 of 2]
Roadmap
{GREEK}
{JAPANESE}
[Notes] Speak slowly
[Slide 2 of 2]
| Item | Price |
| Tea | 5 |
In a group
[Chart] Growth
|  | Q1 | Q2 |
| Sales | 1.5 | 2 |
"""
NOTEBOOK = f"""\
[Cell 1: markdown]
# Plan
{GREEK}
[Cell 2: code]
print("1" + 1)
[Output]
2
[Output]
<Figure> [image/png, not shown]
[Output]
KeyError: 'x'
"""
PDF = f"[Page 1 of 3]\nInvoice 17\n[Page 2 of 3]\n{JAPANESE}\n[Page 3 of 3]\n[Note] Paid\n"
DOCUMENTS = {
    "docx": (samples.word, WORD),
    "xlsx": (samples.workbook, WORKBOOK),
    "pptx": (samples.slides, SLIDES),
    "ipynb": (samples.notebook, NOTEBOOK),
    "pdf": (lambda: samples.pdf("Invoice 17", JAPANESE, "note:Paid"), PDF),
}


def read(data, name="a", **arguments):
    return answer(memory({name: data}), "read_file", path=name, **arguments)


def text_of(data, name="a"):
    result = read(data, name)
    assert result.ok and result.data["problem"] is None, result.text
    return result.data["content"]


@pytest.mark.parametrize("suffix", DOCUMENTS)
def test_a_document_reads_the_same_under_any_name_and_through_gzip(suffix):
    make, text = DOCUMENTS[suffix]
    names = [f"a.{suffix}", f"A.{suffix.upper()}", "wrong.txt", "wrong.zip", "bare"]
    fs = memory(dict.fromkeys(names, data := make()) | {"a.gz": gzip.compress(data)})
    toolkit, context = Toolkit(), ActionContext(fs)
    for name in (*names, "a.gz"):
        result = toolkit.run("read_file", {"path": name}, context)
        assert (result.data["kind"], result.data["content"]) == ("document", text)


def test_text_under_the_name_of_a_document_is_text():
    assert text_of("a,b\n", "export.xlsx") == text_of("a,b\n", "a.PDF") == "a,b\n"
    broken = samples.notebook().replace(b' "nbformat"', b'<<<<<<< HEAD\n "nbformat"')
    assert "<<<<<<< HEAD" in text_of(broken, "a.ipynb")


def test_grep_searches_documents_and_says_where_on_every_store(fs, run):
    fs.write_many({"a.pdf": DOCUMENTS["pdf"][0](), "b.ipynb": samples.notebook()})
    fs.write("c.log.gz", gzip.compress(f"one\r\n{JAPANESE}\r\n".encode()))
    result = run("grep", pattern=f"{JAPANESE}|{GREEK}")
    assert result.text == (
        f"a.pdf\n[Page 2 of 3]\n4:{JAPANESE}\n\nb.ipynb\n[Cell 1: markdown]\n3:{GREEK}\n\n"
        f"c.log.gz\n2:{JAPANESE}"
    )
    assert result.data["matches"][0]["section"] == "Page 2 of 3"
    old = fs.commit()
    fs.write("a.pdf", samples.pdf("Void"))
    assert run("read_revision", path="a.pdf", revision=old.id).data["content"] == PDF
    assert "Void" in run("read_file", path="a.pdf").text


def test_word_text_outside_plain_runs_is_read_once_and_deleted_text_never():
    parts = members_of(samples.word())
    run = "<w:r><w:t>{}</w:t></w:r>".format
    box = f"<w:txbxContent><w:p>{run('Boxed')}</w:p></w:txbxContent>"
    added = (
        f"<w:sdt><w:sdtContent><w:p><w:ins>{run('New')}</w:ins><w:moveFrom>{run('Old')}"
        f"</w:moveFrom><w:hyperlink>{run(' link')}</w:hyperlink><w:r><mc:AlternateContent>"
        f"<mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback></mc:AlternateContent></w:r>"
        "</w:p></w:sdtContent></w:sdt><w:sectPr"
    )
    parts["word/document.xml"] = parts["word/document.xml"].replace(b"<w:sectPr", added.encode())
    assert "- The end\nNew link [Text box: Boxed]\n[Footer]" in text_of(zipped(parts))


def test_a_formula_has_its_result_only_if_it_was_calculated():
    import xlsxwriter

    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, [2, "=A1*2"])
        sheet.write_formula("C3", "=A1*3", None, 6)
        sheet.write("A4", 123, book.add_format({"num_format": "00000"}))
    expected = "[Sheet Sheet1]\nA1: 2 | {=A1*2}\nC3: 6 {=A1*3}\nA4: 00123\n"
    assert text_of(file.getvalue()) == expected


def test_what_has_no_text_says_why_to_read_file_and_to_grep():
    ole = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504)
    files = {
        "scan.pdf": (samples.pdf(None, None), "it is scanned"),
        "some.pdf": (samples.pdf("Cover", None), "scanned pages (2)"),
        "locked.pdf": (samples.pdf("Salary", encrypt="secret"), "encrypted"),
        "locked.docx": (ole + "EncryptedPackage".encode("utf-16le"), "encrypted"),
        "old.doc": (ole + "WordDocument\0".encode("utf-16le"), "old Office format"),
        "Thumbs.db": (ole, "binary"),
        "cut.docx": (samples.word()[:9000], "damaged"),
        "cut.pdf": (b"%PDF-1.7\n1 0 obj", "damaged"),
        "cut.gz": (gzip.compress(random.Random(0).randbytes(9000).hex().encode())[:5000], "cut"),
    }
    fs = memory({name: data for name, (data, _) in files.items()})
    toolkit, context = Toolkit(), ActionContext(fs)
    found = toolkit.run("grep", {"pattern": "Salary"}, context)
    assert found.text.startswith("[Not searched: ") and "No matches in 3 files." in found.text
    for name, (_, reason) in files.items():
        assert reason in found.data["not_searched"][name]
        assert reason in toolkit.run("read_file", {"path": name}, context).text


def test_an_archive_is_listed_and_grep_says_that_it_saw_only_names():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as tar:
        member = tarfile.TarInfo("docs/é.txt")
        member.size = 6
        tar.addfile(member, io.BytesIO(b"needle"))
    fs = memory({"a.tgz": file.getvalue(), "b.zip": zipped({"d/": "", "d/a\nb": "needle"})})
    assert answer(fs, "read_file", path="a.tgz").text.endswith("\n2\tdocs/é.txt\t6")
    assert answer(fs, "read_file", path="b.zip").text.endswith('\n2\td/\n3\t"d/a\\nb"\t6')
    assert answer(fs, "grep", pattern="needle").text.startswith(
        "[Not all searched: 'a.tgz' (it is an archive, so only the names in it were) and 1 like it]"
    )


def test_a_gzip_of_several_blocks_and_members_pages_and_searches_exactly():
    lines = [f"{n} café {'x' * 90}\n" for n in range(1, 25_001)]
    halves = ("".join(lines[:9]), "".join(lines[9:]))
    fs = memory({"a.gz": b"".join(gzip.compress(half.encode(), 1) for half in halves)})
    results = pages(fs, "read_file", path="a.gz", options={"max_chars": 900_000}, replicas=True)
    assert joined(results, "content") == "".join(lines)
    found = matches(fs, "^2?1000 ", options={"search_seconds": 0})
    assert [line for _, line, _ in found] == [1000, 21_000]
    assert answer(fs, "read_file", path="a.gz", start_line=-1).text == f"25000\t{lines[-1][:-1]}"


def test_an_image_is_sent_only_as_providers_take_it():
    from PIL import Image

    noise = Image.frombytes("RGB", (1300, 1300), random.Random(0).randbytes(3 * 1300**2))
    sideways = Image.Exif()
    sideways[0x0112] = 6
    frames = {"save_all": True, "append_images": [Image.new("RGB", (40, 30), "blue")]}
    for data, kind, size, note in [
        (samples.picture((800, 9000), mode="L"), "PNG", (178, 2000), "800 by 9000 pixels, scaled"),
        (saved(noise.save, "PNG", compress_level=0), "PNG", (975, 975), "scaled to 975 by 975"),
        (samples.picture((4400, 2200), "JPEG", exif=sideways), "JPEG", (1000, 2000), "2200 by"),
        (samples.picture(kind="JPEG", mode="CMYK"), "JPEG", (40, 30), "40 by 30 pixels."),
        (samples.picture(kind="GIF", **frames), "GIF", (40, 30), "Only the first frame"),
        (samples.picture(kind="TIFF"), "PNG", (40, 30), "image/tiff"),
        (samples.picture(kind="BMP"), "PNG", (40, 30), "image/bmp"),
    ]:
        result = read(data)
        sent = Image.open(io.BytesIO(result.image.content))
        assert (sent.format, sent.size) == (kind, size) and note in result.text
        assert result.image.media_type == f"image/{kind.lower()}"
        assert len(result.image.content) <= 3_750_000 and sent.mode != "CMYK"
        assert not getattr(sent, "is_animated", False)
    for damaged in (samples.picture()[:60], samples.picture(kind="JPEG")[:-30]):
        result = read(damaged)
        assert result.image is None and "damaged" in result.text


_FOOTNOTE = """<?xml version="1.0" encoding="UTF-8"?>
<office:document xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
 xmlns:text="urn:oasis:names:tc:opendocument:xmlns:text:1.0" office:version="1.2"
 office:mimetype="application/vnd.oasis.opendocument.text"><office:body><office:text>
<text:p>Rent<text:note text:note-class="footnote"><text:note-body><text:p>Monthly</text:p>
</text:note-body></text:note> is due<text:note text:note-class="endnote"><text:note-body>
<text:p>Привет</text:p></text:note-body></text:note></text:p>
</office:text></office:body></office:document>"""


@pytest.mark.slow
def test_documents_saved_by_libreoffice(tmp_path):
    if not shutil.which("soffice"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("soffice is not on PATH")

    def resaved(data, name, suffix):
        (tmp_path / name).write_bytes(data)
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        command = ["soffice", profile, "--headless", "--convert-to", suffix, "--outdir", "out"]
        subprocess.run([*command, name], cwd=tmp_path, check=True, capture_output=True)
        return (tmp_path / "out" / name).with_suffix(f".{suffix}").read_bytes()

    assert text_of(resaved(samples.word(), "a.docx", "docx")) == WORD
    assert text_of(resaved(samples.slides(), "a.pptx", "pptx")) == SLIDES
    calculated = WORKBOOK.replace("B5: ", "B5: 0.3 ")
    assert text_of(resaved(samples.workbook(), "a.xlsx", "xlsx")) == calculated
    assert text_of(resaved(_FOOTNOTE.encode(), "a.fodt", "docx")) == (
        "Rent[Footnote 1] is due[Endnote 1]\n[Footnote 1] Monthly\n[Endnote 1] Привет\n"
    )
    printed = text_of(resaved(samples.word(), "a.docx", "pdf"))
    for part in ("[Page 1 of 1]", "Acme Ltd", "Confidential", GREEK, JAPANESE, "\nTea 5\n"):
        assert part in printed
    assert "old Office format" in read(resaved(samples.word(), "a.docx", "doc")).text


def test_a_pdf_after_other_bytes_is_a_pdf_and_a_text_about_formats_is_text():
    late = b"HTTP/1.1 200 OK\r\n\r\n" + samples.pdf("Hello")
    assert answer(memory({"a": late}), "grep", pattern="^Hello$").data["paths"] == ["a"]
    fs = memory({"a": '{"metadata": {"cell_type": "code"}}', "b": 'HEADER = b"%PDF-1.4"'})
    edit = {"glob": "*", "old_text": '"', "new_text": "'"}
    assert Toolkit(allow="write").run("replace_text", edit, ActionContext(fs)).data["changed"] == 2


def test_word_formatting_that_changes_the_meaning_is_marked():
    import docx

    paragraph = (document := docx.Document()).add_paragraph("10")
    for text, style in [("2", "superscript"), ("nd", "superscript"), ("old", "strike")]:
        setattr(paragraph.add_run(text).font, style, True)
    paragraph.add_run("new").font.strike = False
    paragraph.add_run("aside").font.hidden = True
    assert text_of(saved(document.save)) == "10^2nd~~old~~new[Hidden: aside]\n"


def test_an_image_one_pixel_wide_is_scaled():
    assert "scaled to 1 by 2000" in read(samples.picture((1, 9000))).text
