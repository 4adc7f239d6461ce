"""An agent works overnight. In the morning, accept eight of its ten files.

It does so twice: once with a saved draft, and once with the agent working on the real files. It
creates the folders `staged` and `live` in the current directory.
"""

from vfs_actions import ActionContext, Toolkit
from vfs_core import open_filesystem

PAGES = [f"guide/page{number}.md" for number in range(10)]
UNWANTED = ["guide/page3.md", "guide/page7.md"]
OLD = "# Guide\n\nRun setup.py install.\n\nThat is all.\n"
toolkit = Toolkit(allow="write")


def work_overnight(context):
    """Stands in for a model, which would make these calls."""
    for path in PAGES:
        edits = [{"old_text": "setup.py install", "new_text": "pip install"}]
        assert toolkit.run("edit_file", {"path": path, "edits": edits}, context).ok


def show(review):
    for file in review.files:
        print(f"{file.kind} {file.path} +{file.lines_added} -{file.lines_removed}")


def check(fs):
    assert [path for path in PAGES if "pip install" not in fs.read_text(path)] == UNWANTED
    assert fs.read_text(PAGES[3]).endswith("Questions are welcome.\n")


# With a draft, the files stay as they are until morning.
fs = open_filesystem("staged", create=True)
fs.write_many(dict.fromkeys(PAGES, OLD))
work_overnight(ActionContext(fs.draft("overnight")))

fs = open_filesystem("staged")  # This could be another process, or another machine.
fs.append(PAGES[3], "Questions are welcome.\n")
draft = fs.draft("overnight")
show(toolkit.review(ActionContext(draft)))
draft.discard(paths=UNWANTED)
draft.apply(merge=True)
check(fs)

# Without one, the agent changes the files, and the morning's job is to undo two of them.
fs = open_filesystem("live", create=True)
fs.write_many(dict.fromkeys(PAGES, OLD))
work_overnight(ActionContext(fs, run_id="overnight"))

fs = open_filesystem("live")
fs.append(PAGES[3], "Questions are welcome.\n")
context = ActionContext(fs, run_id="overnight")
show(toolkit.review(context))
refused = toolkit.undo_all(context, paths=UNWANTED)
assert refused.error and refused.error.mergeable  # Someone has added a line to one of the two.
print(toolkit.undo_all(context, paths=UNWANTED, merge=True).text)
check(fs)
assert len(toolkit.review(context).files) == 8
