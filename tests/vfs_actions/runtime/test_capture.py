"""What a host's own shell changes becomes a part of the run."""

import subprocess

from tests.stores.snapshots import picture
from vfs_actions import ActionContext, Toolkit
from vfs_core import open_filesystem


def test_undo_all_takes_back_tools_and_shell_together(tmp_path):
    fs, events = open_filesystem(tmp_path, durable=False), []
    fs.write_many({"app.py": "x=1\n", "old.txt": "old", ".env": "KEY=1"})
    before = picture(fs)
    toolkit, context = Toolkit(allow="write", on_event=events.append), ActionContext(fs, run_id="7")
    with toolkit.capture(context) as captured:
        assert toolkit.run("write_file", {"path": "new.py", "content": "y=2\n"}, context).ok
        script = "sed -i 's/=/ = /' *.py; rm old.txt; echo KEY=2 > .env"
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    event = events[-1]
    assert (event.action, event.run_id, event.undo_id) == ("shell", "7", captured.undo_id)
    assert event.paths == ("app.py", "new.py", "old.txt")
    assert toolkit.undo_all(context).ok
    assert picture(fs) == before | {".env": picture(fs)[".env"]} and fs.read(".env") == b"KEY=2\n"
