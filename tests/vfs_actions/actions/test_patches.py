"""`apply_patch`: against `git apply` and the Agents SDK, and on patches as models write them."""

import difflib
import os
import random
import shutil
import subprocess

import pytest

from tests.stores.trees import contents
from vfs_actions import ActionContext, Toolkit
from vfs_core import open_filesystem

WRITE = Toolkit(allow="write")
WORDS = ["a", "b", "", "}", "  c", "-- x", "++ y", "@@ z", "\\ w", "é", "diff --git", "```", "d "]
NAMES = ["f.txt", "with space.txt", "dé/jà.txt", 'quo"te', "a/b/c", "b/x", "deep/er/n", "deep2"]


def patched(files, patch, toolkit=WRITE):
    fs = open_filesystem("memory://")
    fs.write_many(files)
    return toolkit.run("apply_patch", {"patch": patch}, ActionContext(fs)), contents(fs)


def begin(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


def some_lines(rng, most=30):
    return [rng.choice([*WORDS, f"line {rng.random()}"]) for _ in range(rng.randrange(most))]


def altered(rng, lines):
    lines = list(lines)
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(lines))
        lines[at : at + rng.randrange(3)] = some_lines(rng, 4)
    return lines


def tree_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {
        str(path.relative_to(folder)): (path.read_bytes(), os.access(path, os.X_OK))
        for path in files
    }


def random_trees(rng, folders):
    old, new = {}, {}
    for folder in range(folders):
        for name in rng.sample(NAMES, 4):
            path, lines = f"{folder}/{name}" if folder else name, some_lines(rng)
            end, mark = rng.choice(["\n", "\n", "\r\n"]), rng.choice(["", "", "", "\ufeff"])

            def saved(lines, end=end, mark=mark):
                text = end.join(lines) + rng.choice([end, end, ""]) * bool(lines)
                return (mark + text).encode(), rng.random() < 0.1

            fate = rng.choice(["edit", "edit", "edit", "add", "delete", "move", "copy", "nest"])
            if fate != "add":
                old[path] = saved(lines)
            if fate not in ("delete", "move", "nest"):
                new[path] = saved(altered(rng, lines))
            if fate in ("move", "copy", "nest"):
                new[path + ("/in" if fate == "nest" else " 2")] = saved(altered(rng, lines))
    return (old, new) if rng.random() < 0.5 else (new, old)


def lay_out(folder, tree):
    for path, (data, is_program) in tree.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
        (folder / path).chmod(0o755 if is_program else 0o644)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PATCH_SEEDS", 4))))
def test_a_patch_from_git_gives_what_git_apply_gives(tmp_path, seed):
    rng = random.Random(seed)
    old, new = random_trees(rng, 8)
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def git(*arguments, folder=None, given=None):
        place = ["--git-dir", tmp_path / ".git", "--work-tree", folder] if folder else []
        command = ["git", *place, *arguments]
        options = {"env": environment, "cwd": folder or tmp_path, "input": given}
        return subprocess.run(command, check=True, capture_output=True, **options).stdout

    git("init")
    ids = []
    for name, tree in (("theirs", old), ("new", new)):
        lay_out(tmp_path / name, tree)
        git("add", "-A", folder=tmp_path / name)
        ids.append(git("write-tree").decode().strip())
    style = [["-U3", "-C"], ["-U1", "--no-renames"], ["-U0", "-M"], ["-U9", "-C"]][seed % 4]
    patch = git("diff", *style, *ids)
    shutil.copytree(tmp_path / "theirs", tmp_path / "ours")
    git("apply", "--unidiff-zero", folder=tmp_path / "theirs", given=patch)

    context = ActionContext(open_filesystem(tmp_path / "ours", history="memory://", durable=False))
    result = WRITE.run("apply_patch", {"patch": patch.decode()}, context)
    assert result.ok, result.text
    assert tree_in(tmp_path / "ours") == new
    assert tree_in(tmp_path / "theirs") == new or "-U0" in style  # There git itself can go wrong.
    assert WRITE.undo_all(context).ok and tree_in(tmp_path / "ours") == old


def test_a_patch_from_diff_ruN_applies(tmp_path):
    old = {"a b.txt": (b"1\n2", False), "gone": (b"x\n", False), "d/é": (b"1\r\n", False)}
    new = {"a b.txt": (b"1\n3\n", False), "d/new": (b"y", False), "d/é": (b"2\r\n", False)}
    lay_out(tmp_path / "v1", old)
    lay_out(tmp_path / "v2", new)
    patch = subprocess.run(["diff", "-ruN", "v1", "v2"], cwd=tmp_path, capture_output=True).stdout
    result, files = patched({path: data for path, (data, _) in old.items()}, patch.decode())
    assert files == {path: data for path, (data, _) in new.items()}, result.text


def test_without_true_line_numbers_a_patch_gives_the_right_text_or_is_refused():
    from agents import apply_diff

    rng, outcomes = random.Random(0), []
    for _ in range(int(os.environ.get("PATCH_SEEDS", 4)) * 25):
        old = ["top", *rng.choices(WORDS[: rng.choice([4, len(WORDS)])], k=20)]
        new = altered(rng, old)
        body = list(difflib.unified_diff(old, new, n=rng.choice([1, 3]), lineterm=""))[2:]
        if not body:
            continue
        before, after = ("".join(f"{line}\n" for line in lines) for lines in (old, new))
        bare, wrong = (
            "\n".join(header if line[0] == "@" else line for line in body)
            for header in ("@@", "@@ -900,2 +900,7 @@")
        )
        for patch in (begin("*** Update File: f", bare), f"--- a/f\n+++ b/f\n{wrong}\n"):
            result, files = patched({"f": before}, patch)
            outcomes.append(result.ok)
            assert files["f"].decode() == (after if result.ok else before), patch
            assert result.ok or result.error.code == "ambiguous_match", (patch, result.text)
            assert not result.ok or apply_diff(before, bare) == after
    assert 0.5 < sum(outcomes) / len(outcomes) < 1


CODE = """class A:
    def run(self):
        return 1

    def stop(self):
        return 1

class B:
    def run(self):
        return 1
"""


@pytest.mark.parametrize(
    ("before", "diff"),
    [
        (CODE, "@@ class B:\n-        return 1\n+        return 2"),
        (CODE, "@@ class A:\n@@     def stop(self):\n-        return 1\n+        return 2"),
        (CODE, "@@ def stop(self):\n+        pass"),
        (CODE, "@@\n-        return 1\n+        return 2\n*** End of File"),
        (CODE, "@@ no such line\n def stop(self):\n-return 1\n+        return 2"),
        ("x\nx\n", "@@\n-x\n+1\n@@\n-x\n+2"),
        ("a  \r\nb\r\n", " a\n+new\n b"),
        ("a\nb", " a\n-b\n+c\n+d"),
        ("a\n", "@@\n+end\n*** End of File"),
        ("a\n", "-a\n+b\n "),
        ("", "@@\n+first"),
        ("# A\n- x\n# B\n- x\n# C\n- x\n", "@@ # B\n-- x\n+- y"),
    ],
)
def test_an_update_gives_what_the_agents_sdk_gives(before, diff):
    from agents import apply_diff

    result, files = patched({"f": before}, begin("*** Update File: f", diff))
    assert result.ok, result.text
    assert files["f"].decode() == apply_diff(before, diff) != before


@pytest.mark.parametrize("diff", ["+a\n+b", "+a\n+\n", "+"])
def test_a_new_file_is_what_the_agents_sdk_makes(diff):
    from agents import apply_diff

    files = patched({}, begin("*** Add File: f", diff))[1]
    assert files["f"].decode() == apply_diff("", diff, "create")


@pytest.mark.parametrize(
    "patch",
    [
        "--- a/f\n+++ b/f\n@@ -40,9 +40,1 @@\n one\n\n-two\n+2\n",
        "--- f\n+++ f\n@@ ... @@\none\n\n-two\n+2",
        "--- f.orig\t2026-01-01 10:00:00.0 +0100\n+++ f\t2026-01-01 10:00:00\n@@\n-two\n+2\n",
        "Here:\n```diff\n--- a/f\n+++ b/f\n@@\n-two\n+2\n```\n- It is shorter.\n",
        "--- a/f\r\n+++ b/f\r\n@@ -3 +3 @@\r\n-two\r\n+2\r\n",
        "\ufeffdiff --git a/f b/f\n@@ -3 +3 @@\n-two\n+2\n-- \n2.39.5\n\n",
        "--- a/f\n+++ b/f\n@@ -3,2 +3,2 @@\n-two\n+II\n--- a/f\n+++ b/f\n@@\n-II\n+2\n",
        "apply_patch <<'EOF'\n" + begin("*** Update File: ./f", "-two", "+2", "") + "\nEOF\n",
    ],
)
@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_sloppy_patch_applies_and_keeps_the_encoding_and_line_ends(patch, saved):
    text = "one\r\n\r\ntwo\r\nGrüße aus Zürich\n"
    result, files = patched({"f": text.encode(saved)}, patch)
    assert files == {"f": text.replace("two", "2").encode(saved)}, result.text


FILES = {"ok": b"1\n", "f": CODE.encode(), "bin": b"\0\1\2", ".env": b"KEY=1\n", "d/x": b""}


@pytest.mark.parametrize(
    ("rest", "code", "words"),
    [
        (["*** Update File: f", "-        return 1", "+2"], "ambiguous_match", "lines 3, 6, 10"),
        (["*** Update File: f", "@@ class A:", "-        return 1"], "ambiguous_match", "3, 6."),
        (["*** Update File: f", "@@ def run(self):", "+x"], "ambiguous_match", "lines 3, 10"),
        (["*** Update File: f", "@@", "+where?"], "ambiguous_match", "only adds lines"),
        (["*** Update File: f", "-class Bee:"], "no_match", "line 8. Copy it exactly:\nclass B:"),
        (["*** Update File: f", "-class B:", "@@", "-class B:"], "invalid_arguments", "Two hunks"),
        (["*** Update File: bin", "-a"], "invalid_arguments", "binary"),
        (["*** Update File: .env", "-KEY=1"], "access_denied", ".env"),
        (["*** Update File: f", "*** Move to: .env.local"], "access_denied", ".env.local"),
        (["*** Update File: f", "*** Move to: bin"], "already_exists", "'bin'"),
        (["*** Update File: d", "*** Move to: e"], "invalid_arguments", "directory"),
        (["*** Add File: f", "+x"], "already_exists", "'f'"),
        (["*** Add File: ../out", "+x"], "invalid_path", "../out"),
        (["*** Add File: a\\b", "+x"], "invalid_path", "backslash"),
        (["*** Add File: new", "x"], "invalid_arguments", "must start with +"),
        (["*** Delete File: missing"], "not_found", "missing"),
    ],
)
def test_a_patch_that_fails_anywhere_changes_nothing(rest, code, words):
    patch = begin("*** Update File: ok", "-1", "+2", *rest)
    result, files = patched(FILES, patch, Toolkit(allow="write", undo=False))
    assert (result.error.code, files) == (code, FILES) and words in result.text


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ("hello", "names no file"),
        ("@@ -1 +1 @@\n-1\n+2\n", "needs '--- a/PATH'"),
        ("--- a/ok\n+++ b/ok\n-1\n+2\n", "starts with @@"),
        ("--- /dev/null\n+++ b/new\ntext\n", "starts with @@"),
        ("--- a/ok\n+++ b/ok\n@@\n-1\ndiff it\n+2\n", "starts with @@"),
        ("*** Begin Patch\n*** Add File: new\n+half", "cut short"),
        ("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-class A:\n", "all of its lines"),
        ("--- f\n+++ ok\n@@\n-1\n+2\n", "could be for any of"),
        ("diff --git a/bin b/bin\nBinary files a/bin and b/bin differ\n", "binary"),
        ("diff --git a/l b/l\nnew file mode 120000\n--- /dev/null\n+++ b/l\n@@\n+f\n", "link"),
    ],
)
def test_a_patch_that_makes_no_sense_says_why(patch, words):
    result, files = patched(FILES, patch)
    assert not result.ok and words in result.text and files == FILES


def test_many_files_are_one_approval_one_event_and_one_undo(fs, context):
    fs.write_many({"a": "1\n", "b": "2\n", "c": "3\n"})
    before, previews, events = contents(fs), [], []
    toolkit = Toolkit(
        allow="write", approve=lambda seen: not previews.append(seen), on_event=events.append
    )
    toolkit.run("read_file", {"path": "a"}, context)
    lines = ["*** Update File: a", "-1", "+one", "*** Delete File: b", "*** Update File: c"]
    patch = begin(*lines, "*** Move to: d/c", "*** Add File: e", "+new")
    result = toolkit.run("apply_patch", {"input": patch}, context)
    assert result.text == "Changed 4 files:\nmodified a\ndeleted b\nmoved c to d/c\nadded e"
    assert contents(fs) == {"a": b"one\n", "d/c": b"3\n", "e": b"new"}
    assert len(previews) == 1 and "+one" in previews[0].diff
    assert set(events[-1].paths) == {"a", "b", "c", "d/c", "e"}
    again = {"path": "a", "content": "mine", "overwrite": True}
    assert "Overwrote" in toolkit.run("write_file", again, context).text
    assert toolkit.undo_all(context).ok and contents(fs) == before


def test_many_files_on_any_store(fs, run):
    fs.write_many({f"f{n}": "a\n" for n in range(5)})
    assert run(
        "apply_patch", patch="".join(f"--- f{n}\n+++ f{n}\n@@\n-a\n+b\n" for n in range(5))
    ).ok
    assert run("replace_text", glob="f*", old_text="b", new_text="c").data["replacements"] == 5
    assert set(contents(fs).values()) == {b"c\n"}


def test_line_numbers_and_deletions_are_not_trusted_after_someone_elses_change():
    context = ActionContext(fs := open_filesystem("memory://"))
    fs.write("f", "x\nx\n")
    WRITE.run("read_file", {"path": "f"}, context)
    fs.write("f", "x\nx\nx\n")
    for patch, code in (
        ("--- a/f\n+++ b/f\n@@ -2 +2 @@\n-x\n+y\n", "ambiguous_match"),
        ("--- a/f\n+++ b/f\n@@ -2,0 +3 @@\n+y\n", "ambiguous_match"),
        (begin("*** Delete File: f"), "conflict"),
    ):
        assert WRITE.run("apply_patch", {"patch": patch}, context).error.code == code


def test_a_patch_cannot_do_what_the_host_has_excluded():
    toolkit = Toolkit(allow="write", exclude=["delete_file", "move_file"])
    for lines in (["*** Delete File: ok"], ["*** Update File: ok", "*** Move to: new"]):
        result, files = patched(FILES, begin(*lines), toolkit)
        assert (result.error.code, files) == ("not_enabled", FILES)


@pytest.mark.parametrize("body", ["+1,3 @@\n+a\nb\nc\n", "+1,2 @@\n+a\n+b\n\nNotes:\n+ adds n\n"])
def test_a_new_file_neither_loses_unmarked_lines_nor_takes_in_prose(body):
    result, files = patched({}, f"--- /dev/null\n+++ b/n\n@@ -0,0 {body}")
    assert "must start with +" in result.text and not files


def test_a_file_that_a_patch_names_twice_is_counted_once():
    twice = ["*** Update File: a", "-1", "+2", "*** Update File: a", "-2", "+3"]
    patch = begin(*twice, "*** Delete File: b", "*** Add File: b", "+new")
    result, _ = patched({"a": "1\n", "b": "old"}, patch)
    assert result.text == "Changed 2 files:\nmodified a\ndeleted b\nadded b"


def test_replace_text_takes_brackets_that_exist_literally_and_explains_an_empty_glob():
    (fs := open_filesystem("memory://")).write_many({"app/[id]/p": "x", "app/d/p": "x"})
    context, edit = ActionContext(fs), {"old_text": "x", "new_text": "y"}
    assert WRITE.run("replace_text", edit | {"glob": "app/[id]/*"}, context).ok
    assert (fs.read("app/[id]/p"), fs.read("app/d/p")) == (b"y", b"x")
    assert "DIRECTORY/**" in WRITE.run("replace_text", edit | {"glob": "app"}, context).text


def test_plain_text_under_the_name_of_a_document_is_written_with_a_warning():
    context = ActionContext(open_filesystem("memory://"))
    assert "plain text" in WRITE.run("write_file", {"path": "a.DOCX", "content": "x"}, context).text


def test_a_link_is_not_moved_and_edited_at_once():
    fs = open_filesystem("memory://")
    fs.write_many({"a": "one\n", "d/a": "one\n"})
    fs.create_link("link", "a")
    patch = "*** Begin Patch\n*** Update File: link\n*** Move to: d/link\n-one\n+1\n*** End Patch"
    result = Toolkit(allow="write").run("apply_patch", {"patch": patch}, ActionContext(fs))
    assert "It is a link" in result.text and fs.read("a") == fs.read("d/a") == b"one\n"
