"""`list_revisions`, `read_revision` and `diff`."""

from tests.vfs_actions.paging import joined, pages
from vfs_actions import ActionContext, Toolkit
from vfs_core import Filesystem, open_filesystem


def test_revisions_are_listed_newest_first_and_read(fs, run):
    assert run("list_revisions").text == "No revisions."
    ids = []
    for n in range(5):
        fs.write("a" if n % 2 == 0 else "b", f"state {n}\r\n")
        ids.insert(0, fs.commit(f"step {n}\nmore", author="bot").id)
    results = pages(fs, "list_revisions", limit=2, replicas=True)
    assert [revision["id"] for revision in joined(results, "revisions")] == ids
    assert results[0].text.split("\n")[0].endswith("(bot) step 4 more")
    assert [r["id"] for r in run("list_revisions", path="b").data["revisions"]] == ids[1::2]
    shown_id = results[1].text.split()[0]
    assert run("read_revision", path="a", revision=shown_id).text == "1\tstate 2"
    missing = run("read_revision", path="b", revision=ids[-1])
    assert missing.error.code == "not_found"
    assert "not in that revision" in missing.text
    for unknown in ("HEAD~1", "0" * 12):
        assert "list_revisions" in run("read_revision", path="a", revision=unknown).text


def test_an_old_revision_is_paged_and_does_not_count_as_a_read_of_the_file(fs, run):
    fs.write("a", text := "a line\n" * 100)
    revision = fs.commit().id
    fs.write("a", "now")
    results = pages(fs, "read_revision", path="a", revision=revision, max_lines=40, replicas=True)
    assert joined(results, "content") == text
    assert run("read_revision", path="a", revision=revision).ok
    assert run("write_file", path="a", content="later", overwrite=True).ok


def test_diff_shows_what_changed_and_nothing_hidden(fs, run):
    assert "no revision" in run("diff").text
    fs.write_many({"a": "one\ntwo\n", "gone": "x\n", ".env": "old secret"})
    first = fs.commit().id
    assert run("diff").text == "No changes."
    fs.write_many({"a": "one\n2\n", "bin": b"\0", ".env": "new secret"})
    fs.delete("gone")
    expected = (
        "--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n"
        "--- /dev/null\n+++ b/bin\n[binary file: 0 -> 1 bytes]\n"
        "--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n"
    )
    result = run("diff")
    assert result.text + "\n" == result.data["diff"] == expected
    assert [change["kind"] for change in result.data["changes"]] == ["modified", "added", "deleted"]
    second = fs.commit().id
    assert run("diff", old=first, new=second).data["diff"] == expected
    assert run("diff", old=first, path="gone").data["changes"] == [
        {"path": "gone", "kind": "deleted"}
    ]
    assert run("read_revision", path=".env", revision=first).error.code == "access_denied"


def test_a_long_diff_is_paged_exactly():
    fs = open_filesystem("memory://")
    fs.write("a", "start\n")
    fs.commit()
    fs.write_many({"a": "".join(f"{n}\n" for n in range(500)), "b": "é" * 2000, "c/d": "x\n"})
    (whole,) = pages(fs, "diff")
    for options in ({"max_chars": 300}, {"search_seconds": 1e-9}):
        for replicas in (False, True):
            results = pages(fs, "diff", options=options, replicas=replicas)
            assert len(results) > 2
            assert joined(results, "diff") == whole.data["diff"]
            assert joined(results, "changes") == whole.data["changes"]


def test_a_file_that_changes_between_pages_is_shown_afresh():
    fs = open_filesystem("memory://")
    fs.write("other", "")
    fs.commit()
    fs.write("a", "old\n" * 500)
    toolkit, context = Toolkit(max_chars=400), ActionContext(filesystem=fs)
    cursor = toolkit.run("diff", {}, context).data["next_cursor"]
    cursor = toolkit.run("diff", {"cursor": cursor}, context).data["next_cursor"]
    fs.write("a", "new\n" * 500)
    fs.commit()
    page = toolkit.run("diff", {"cursor": cursor}, context)
    assert page.text.startswith("--- /dev/null\n+++ b/a\n@@ -0,0 +1,500 @@\n+new\n")


def test_diff_describes_modes_links_and_directories(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write_many({"run.sh": "x\n", ".env": "secret"})
    (tmp_path / "run.sh").chmod(0o644)
    fs.commit()
    (tmp_path / "run.sh").chmod(0o755)
    (tmp_path / "link").symlink_to(tmp_path / ".env")
    fs.create_directory("empty")
    (result,) = pages(fs, "diff")
    notes = [line for line in result.text.split("\n") if line.startswith("[")]
    assert notes == ["[nothing -> directory]", "[nothing -> link]", "[mode 644 -> 755]"]


def test_a_diff_of_many_pages_compares_the_trees_twice_and_misses_nothing_silently(monkeypatch):
    fs = open_filesystem("memory://")
    fs.write("z", "kept\n")
    fs.commit()
    fs.write_many({f"{number:03}": "new\n" for number in range(120)})
    fs.delete("z")
    original, compared = Filesystem.diff, []
    monkeypatch.setattr(Filesystem, "diff", lambda *a, **k: compared.append(a) or original(*a, **k))
    results = pages(fs, "diff", options={"max_chars": 1000})
    assert len(results) > 5
    assert len(compared) == 2
    assert "More has changed" not in results[-1].text
    on_replicas = pages(fs, "diff", options={"max_chars": 1000}, replicas=True)
    assert joined(on_replicas, "diff") == joined(results, "diff")

    toolkit, context = Toolkit(max_chars=1000), ActionContext(fs)
    page = toolkit.run("diff", {}, context)
    fs.write_many({"119": "newer\n", "y": "late\n", "z": "back\n"})
    text = ""
    while page.data["next_cursor"]:
        page = toolkit.run("diff", {"cursor": page.data["next_cursor"]}, context)
        text += page.text
    assert "+newer" in text
    assert "-kept\n+back" in text
    assert "More has changed since the first page" in text
