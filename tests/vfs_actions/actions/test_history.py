"""`list_revisions`, `read_revision` and `diff`."""

import pytest

from tests.stores.trees import contents
from tests.vfs_actions.paging import joined, pages
from vfs_actions import ActionContext, Input, Toolkit, action
from vfs_core import AccessDeniedError, Filesystem, MemoryAdapter, open_filesystem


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
    for unknown in ("HEAD~5", "v1", "0" * 12):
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


def test_a_revision_is_named_by_tag_distance_or_time(open_store, toolkit):
    fs = open_store("memory")
    context = ActionContext(fs, actor="bot")
    fs.write("a", "1\n")
    first = fs.commit("first")
    fs.tag("release-candidate")
    fs.write("a", "2\n")
    fs.commit()
    listed = toolkit.run("list_revisions", {}, context)
    assert listed.text.endswith("[tag release-candidate] first")
    assert [each["tags"] for each in listed.data["revisions"]] == [[], ["release-candidate"]]
    assert (fs.list_revisions()[1], fs.list_revisions()[1].tags) == (first, ("release-candidate",))
    for name in ("release-candidate", "HEAD~1", first.timestamp.isoformat()):
        assert toolkit.run("read_revision", {"path": "a", "revision": name}, context).text == "1\t1"
        assert toolkit.run("diff", {"old": name, "new": "HEAD"}, context).text.endswith("-1\n+2")
    restored = toolkit.run("rollback", {"revision": "release-candidate"}, context)
    assert "'release-candidate'" in restored.text
    assert (fs.read("a"), fs.list_revisions()[0].author) == (b"1\n", "bot")


def test_commit_takes_only_the_paths_given(fs, run):
    fs.write_many({"mine/a": "1", "theirs": "2"})
    revision = run("commit", message="mine", paths=["./mine/"]).data["revision"]
    assert contents(fs.at(revision)) == {"mine/a": b"1"}


def test_a_file_is_read_and_compared_across_a_move(fs, run):
    text = "".join(f"line {n}\n" for n in range(9))
    fs.write_many({"old.txt": text, "other": "x"})
    first = fs.commit().id
    fs.move("old.txt", "docs/new.txt")
    fs.append("docs/new.txt", "more\n")
    fs.commit()
    assert run("read_revision", path="docs/new.txt", revision=first).text.endswith("9\tline 8")
    diff = run("diff", old=first, path="docs/new.txt").text
    assert diff.startswith("--- a/old.txt\n+++ b/docs/new.txt\n[moved]\n")
    assert diff.endswith(" line 8\n+more")
    hiding = Toolkit(hide=["old.txt"])
    arguments = {"path": "docs/new.txt", "revision": first}
    assert hiding.run("read_revision", arguments, ActionContext(fs)).error.code == "not_found"


@pytest.mark.parametrize("approve", [None, lambda preview: True])
def test_an_incomplete_commit_or_rollback_stands_and_names_the_rest(approve):
    class Locked(MemoryAdapter):
        def read(self, path, *arguments):
            if path == "locked":
                raise AccessDeniedError(path=path)
            return super().read(path, *arguments)

    fs = Filesystem(Locked())
    toolkit, context = Toolkit(allow="all", approve=approve), ActionContext(fs)
    fs.write("a", "1")
    first = fs.commit().id
    fs.write_many({"a": "2", "locked": "x"})
    for name, arguments in (("commit", {"message": "m"}), ("rollback", {"revision": first})):
        result = toolkit.run(name, arguments, context)
        assert result.data["left_out"] == ["locked"] and "left out 'locked' (" in result.text
        assert fs.list_revisions()[0].id == result.data["revision"] != first
    assert fs.read("a") == b"1" and fs.exists("locked")

    @action(mutates=True)
    def release(params: Input, context: ActionContext) -> str:
        """Let the error escape."""
        context.fs.write("a", "3")
        return context.fs.commit().id

    assert toolkit.run(release, {}, context).text.startswith("The call failed, because")
    assert fs.read("a") == b"1"
