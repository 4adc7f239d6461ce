"""A kill, an error or a full disk at each step of a change to a saved draft."""

import shutil

import pytest

from tests.faults import injection
from tests.stores.trees import contents
from vfs_core import open_filesystem

BASE = {"a": b"1\n2\n3\n", "d/x": b"x", "gone": b"g"}
STAGED = {"a": b"1\n2\nthree\n", "e/x": b"x", "new": b"n"}


def _apply_part(fs):
    with fs.recording("review") as tracked:
        fs.draft("d").apply(into=tracked, paths=["gone", "e/x"])


#: Each operation, with what the base and the draft show afterwards.
OPERATIONS = {
    "write": (lambda fs: fs.draft("d").write("new", "2"), BASE, STAGED | {"new": b"2"}),
    "move": (
        lambda fs: fs.draft("d").move("e", "f"),
        BASE,
        {path.replace("e/", "f/"): data for path, data in STAGED.items()},
    ),
    "discard": (lambda fs: fs.draft("d").discard(paths=["gone"]), BASE, STAGED | {"gone": b"g"}),
    "apply": (lambda fs: fs.draft("d").apply(), STAGED, STAGED),
    "apply part in a recording": (_apply_part, {"a": BASE["a"], "e/x": b"x"}, STAGED),
    "prune": (lambda fs: fs.prune(), BASE, STAGED),
    "purge": (lambda fs: fs.purge("a"), BASE, STAGED | {"a": BASE["a"]}),
}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    fs = open_filesystem(root := tmp_path_factory.mktemp("template"), durable=False)
    fs.private("set up").write("history", "")
    fs.write_many(BASE)
    return root


@pytest.mark.slow
@pytest.mark.parametrize("name", OPERATIONS)
def test_no_fault_loses_a_draft_or_applies_it_twice(template, tmp_path, name):
    operation, landed, shown = OPERATIONS[name]

    def trial(fault=None, at=0):
        # The draft is made anew, since copies of the base's files have other versions.
        root = shutil.copytree(template, tmp_path / f"{fault}-{at}")
        draft = open_filesystem(root, durable=False).draft("d")
        draft.write_many({"a": STAGED["a"], "new": STAGED["new"]})
        draft.move("d", "e")
        draft.delete("gone")
        next(root.rglob("head")).with_name(f"{0:08}-{0:020}").write_text("left by a crash")
        fs = open_filesystem(root, durable=False)
        outcome, steps = injection.run(lambda: operation(fs), fault, at)

        # Nobody calls `recover`: opening the draft is enough.
        found = contents(fs.draft("d")), contents(fs)
        assert found == (shown, landed) or (outcome != "done" and found == (STAGED, BASE))
        fs.verify()
        fs.draft("d").apply()
        assert (contents(fs), fs.list_drafts()) == (found[0], [])
        return outcome, steps

    outcome, steps = trial()
    assert outcome == "done"
    for fault in injection.FAULTS:
        outcomes = {trial(fault, at)[0] for at in range(steps)}
        assert fault != "kill" or outcomes == {"killed"}
