"""Huge inputs get bounded answers, marked as cut, in bounded memory."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/status")

MIB = 2**20

# `ru_maxrss` would start from the parent's size; `VmHWM` is this program's own.
PROGRAM = """
import json, re, sys
from vfs_actions import ActionContext, Toolkit
from vfs_core import open_filesystem

toolkit = Toolkit(search_seconds=120)
context = ActionContext(filesystem=open_filesystem(sys.argv[1]))
results = [toolkit.run(*call, context) for call in json.loads(sys.argv[2])]
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
json.dump([peak, [(result.ok, result.text, result.data) for result in results]], sys.stdout)
"""


def bounded_answers(root, *calls):
    command = [sys.executable, "-c", PROGRAM, str(root), json.dumps(calls)]
    peak, results = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert peak < 200 * MIB
    for ok, text, data in results:
        assert ok, text
        assert len(text) <= 20_000
        assert len(json.dumps(data)) <= 120_000
    return [text for _, text, _ in results]


@pytest.mark.slow
def test_a_log_of_one_gibibyte(tmp_path):
    # Each MiB is one line that is mostly a hole, so the file takes next to no time or disk.
    with (tmp_path / "log").open("wb") as log:
        log.write(b"request served\n" * 10_000)
        for place in range(1, 1025):
            log.seek(place * MIB - 1000)
            log.write(b"\n")
        log.write(b"." * 1000 + b"\nthe last line\n")
    start, end, common, rare, raw = bounded_answers(
        tmp_path,
        ("read_file", {"path": "log"}),
        ("read_file", {"path": "log", "start_line": 11_026}),
        ("grep", {"pattern": "served"}),
        ("grep", {"pattern": "the last"}),
        ("read_stream", {"path": "log", "length": 2**30}),
    )
    assert all("Cut" in text for text in (start, common, raw))
    assert end == "11026\tthe last line"
    assert rare == "log\n11026:the last line"


def test_a_line_of_five_megabytes_and_one_of_fifty(tmp_path):
    (tmp_path / "a.js").write_text("x" * 3_000_000 + "needle" + "x" * 2_000_000)
    (tmp_path / "b.js").write_text("y" * 50_000_000 + "😀")
    read, found, slow, huge = bounded_answers(
        tmp_path,
        ("read_file", {"path": "a.js"}),
        ("grep", {"pattern": "^x+need.ex+$|zzz", "path": "a.js", "context_lines": 2}),
        ("grep", {"pattern": "needle", "path": "a.js"}),
        ("grep", {"pattern": "😀", "path": "b.js"}),
    )
    assert "Cut" in read
    assert found.endswith("x[…]")
    assert slow.startswith("a.js\n1:[…]x")
    assert "xneedlex" in slow
    assert "searched in pieces" in huge
    assert huge.endswith("y😀")


def test_a_folder_of_a_hundred_thousand_files(tmp_path):
    # Hard links are the cheapest files to make; a disk allows only so many to one.
    for number in range(100_000):
        name = f"{tmp_path}/{number:06}.txt"
        if number % 20_000 == 0:
            with open(original := name, "w") as file:
                file.write("text\n")
        else:
            os.link(original, name)
    calls = [("list_contents", {}), ("glob", {"pattern": "*"}), ("grep", {"pattern": "text"})]
    for text in bounded_answers(tmp_path, *calls):
        assert text.startswith("000000.txt")
        assert "Cut" in text
