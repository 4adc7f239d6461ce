"""Files whose encoding has to be guessed, and the `encoding` argument that overrides a guess."""

import codecs

import pytest

from tests.vfs_actions.paging import joined, matches, pages
from vfs_core import open_filesystem

GERMAN = "Grüße aus Zürich\n"
STRAY = GERMAN.encode() * 30 + b"caf\xe9\n"
POLISH = "Zażółć gęślą jaźń. Proszę wpisać poprawną wartość.\n"


@pytest.fixture
def fs():
    return open_filesystem("memory://")


def edit(old, new, replace_all=False):
    return [{"old_text": old, "new_text": new, "replace_all": replace_all}]


def test_a_stray_byte_does_not_change_the_encoding_of_a_file(fs, run):
    fs.write("a", STRAY)
    read = run("read_file", path="a")
    assert read.data["content"] == GERMAN * 30 + "caf\ufffd\n"
    assert read.text.startswith("[Read as utf-8, a guess. \ufffd marks invalid bytes.")
    assert len(matches(fs, "Grüße")) == 30
    assert run("edit_file", path="a", edits=edit("Zürich\ncaf\ufffd", "Köln\ncaf\ufffd")).ok
    assert run("write_file", path="a", content="süß\n", append=True).ok
    assert fs.read("a").endswith("Köln\n".encode() + b"caf\xe9\n" + "süß\n".encode())
    assert run("write_file", path="a", content="Tür €\n", overwrite=True).ok
    assert fs.read("a") == "Tür €\n".encode()


def test_a_stray_byte_can_be_repaired(fs, run):
    fs.write("a", STRAY + b"\xe2\x82 \xff")
    assert run("edit_file", path="a", edits=edit("caf\ufffd", "café")).ok
    assert fs.read("a").endswith("café\n".encode() + b"\xe2\x82 \xff")
    assert run("edit_file", path="a", edits=edit("\ufffd", "?", True)).ok
    assert fs.read("a").endswith("café\n?? ?".encode())


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp850", GERMAN * 30),
        ("cp1252", "tea,£5\n"),
        ("utf-16-le", GERMAN),
        ("utf-16-be", GERMAN),
        ("utf-32-le", GERMAN),
        ("cp1250", "x = 1\n" * 50_000 + POLISH),
    ],
    ids=lambda value: ascii(value[:9]),
)
def test_a_guess_reads_right_and_every_action_names_it(fs, run, encoding, text):
    fs.commit()
    fs.write("a", text.encode(encoding))
    last, number = text.splitlines()[-1], text.count("\n")
    read = run("read_file", path="a", start_line=number)
    assert (read.data["content"], read.data["encoding_is_guess"]) == (last + "\n", True)
    found = run("grep", pattern=last, files_only=True)
    assert found.data["matches"][0]["guessed_encoding"] == read.data["encoding"]
    for result in (
        read,
        found,
        run("grep", pattern=last),
        run("grep", pattern="Å"),
        run("diff"),
        run("read_revision", path="a", revision=fs.commit().id),
        run("write_file", path="a", content="end\n", append=True),
        run("edit_file", path="a", edits=edit("end", "END")),
    ):
        assert result.ok and f"{read.data['encoding']}, a guess" in result.text
    assert fs.read("a") == (text + "END\n").encode(encoding)


def test_text_that_depends_on_an_open_guess_is_written_only_with_an_encoding(fs, run):
    fs.write("a", b"tea,\xa35\n")
    assert "a guess; it may be " in run("read_file", path="a").text
    for refused in (
        run("write_file", path="a", content="crème\n", append=True),
        run("edit_file", path="a", edits=edit("tea", "crème")),
    ):
        assert "may be windows-1252 or " in refused.text and not refused.ok
    assert run("write_file", path="a", content="crème\n", append=True, encoding="cp1252").ok
    assert fs.read("a") == "tea,£5\ncrème\n".encode("cp1252")


@pytest.mark.parametrize("encoding", ["cp1250", "mac-latin2", "utf-16-be"])
def test_the_argument_overrides_the_guess_in_every_action(fs, run, encoding):
    fs.write("a", "Ł5\n".encode(encoding))
    revision = fs.commit().id
    given = {"path": "a", "encoding": encoding}
    assert run("read_file", **given).text == "1\tŁ5"
    assert run("read_revision", revision=revision, **given).text == "1\tŁ5"
    assert run("grep", pattern="Ł", **given).text == "a\n1:Ł5"
    assert run("edit_file", edits=edit("Ł5", "Łódź"), **given).text.endswith("line 1.")
    assert run("write_file", content="żuk\n", append=True, **given).ok
    assert fs.read("a") == "Łódź\nżuk\n".encode(encoding)
    assert run("diff", **given).text.endswith("-Ł5\n+Łódź\n+żuk")


def test_in_a_tree_the_argument_replaces_only_guesses(fs):
    fs.write_many({"a": "Ł5", "b": "Ł5".encode("utf-16"), "c": "Ł5".encode("cp1250")})
    assert [path for path, *_ in matches(fs, "Ł5", encoding="cp1250")] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("data", "encoding", "new"),
    [
        (GERMAN.encode(), "cp1252", "é"),
        (STRAY, "cp1252", "é"),
        (GERMAN.encode("cp850"), "utf-8", "é"),
        (GERMAN.encode("cp850"), "cp1252", "é"),
        (GERMAN.encode("utf-8-sig"), "cp1252", "e"),
        (GERMAN.encode("utf-16"), "utf-8", "e"),
        (GERMAN.encode("utf-16-le"), "utf-8", "e"),
        (GERMAN.encode("utf-16-le"), "utf-16-be", "e"),
        (b"Gras\n\n", "utf-16", "e"),
        ("Gr".encode("utf-16-le"), "", "e"),
    ],
    ids=lambda value: ascii(value[:9]),
)
def test_two_encodings_are_never_mixed(fs, run, data, encoding, new):
    fs.write("a", data)
    assert not run("write_file", path="a", content=new, append=True, encoding=encoding).ok
    assert not run("edit_file", path="a", edits=edit("Gr", new, True), encoding=encoding).ok
    assert fs.read("a") == data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp850"])
def test_a_file_is_created_converted_or_uploaded_in_the_encoding_given(fs, run, encoding):
    fs.write("old", GERMAN.replace("\n", "\r\n").encode("cp1252"))
    assert run("write_file", path="old", content="ü\n", overwrite=True, encoding=encoding).ok
    assert run("write_file", path="new", content="ü\r\n", encoding=encoding).ok
    upload = run("write_stream", path="up", chunk="ü", encoding=encoding).data["upload_id"]
    more = {"path": "up", "upload_id": upload, "chunk": "\r\n", "final": True}
    assert run("write_stream", **more, encoding="koi8-r").error.code == "invalid_arguments"
    assert run("write_stream", **more).ok
    assert fs.read("old") == fs.read("new") == fs.read("up") == "ü\r\n".encode(encoding)


@pytest.mark.parametrize("name", ["klingon", "rot13", "hex", "idna", "utf-7", "cp500", "a\0"])
def test_an_encoding_that_files_cannot_have_is_refused(fs, run, name):
    fs.write("a", "a")
    result = run("read_file", path="a", encoding=name)
    assert result.error.code == "invalid_arguments" and "such as utf-8" in result.text


def test_an_edit_keeps_the_bytes_of_a_character_that_has_two_spellings(fs, run):
    name = b"\xfb\xfc\x8b\xb4"  # Python encodes the first character differently.
    assert name.decode("cp932").encode("cp932") != name
    fs.write("a", name + "さん、こんにちは。よろしくお願いします。\n".encode("cp932"))
    assert run("edit_file", path="a", edits=edit("髙橋さん", "髙橋様")).ok
    assert fs.read("a").startswith(name + "様、".encode("cp932"))


def test_pages_of_a_doubtful_file_fit_the_smallest_budget(fs):
    fs.write("a", b"tea,\xa35\n" * 40)
    for size in (200, 400):
        results = pages(fs, "read_file", path="a", options={"max_chars": size})
        assert joined(results, "content") == "tea,£5\n" * 40
        assert all(page.text.startswith("[Read as windows-1252") for page in results)


@pytest.mark.parametrize(
    ("data", "read_as"),
    [(b"a = '\0';\n" + b"b = 1;\n" * 99, "utf-8"), (b"a.txt\0b/c.txt\0" * 9, None)],
)
def test_other_files_with_a_nul_are_not_taken_for_utf16(fs, run, data, read_as):
    fs.write_many({"a": data, "marked": codecs.BOM_UTF16_LE + b"a\0\0\0"})
    assert run("read_file", path="a").data["encoding"] == read_as
    assert run("read_file", path="marked").data["kind"] == "binary"
