"""Every example in the README and the docs is run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from vfs_core import Adapter

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("docs/examples/*.py"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def run(tmp_path, moto_server):
    """Run a script in an empty folder, where `s3://my-bucket` is an empty bucket."""

    def run_script(script):
        client = moto_server.client()
        client.create_bucket(Bucket="my-bucket")
        for stored in client.list_objects_v2(Bucket="my-bucket").get("Contents", ()):
            client.delete_object(Bucket="my-bucket", Key=stored["Key"])
        environment = os.environ | {"AWS_ENDPOINT_URL": moto_server.endpoint}
        finished = subprocess.run(
            [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    return run_script


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_examples_on_a_page_run(page, run, tmp_path, tmp_path_factory):
    for config in blocks(page, "toml"):
        if named := re.match(r"# (\S+\.toml)\n", config):
            (tmp_path / named[1]).write_text(config)
    script = tmp_path_factory.mktemp("page") / "examples.py"
    script.write_text("\n".join(blocks(page, "python")))
    run(script)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_runs(example, run):
    assert run(example)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_and_named_tests_exist(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", re.sub(r"`[^`]*`", "", text))
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for file, name in re.findall(r"`(\S+\.py)::(\w+)`", text):
        assert f"def {name}(" in (ROOT / file).read_text()


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_page_on_adapters_names_every_method():
    page = (ROOT / "docs/writing-an-adapter.md").read_text()
    methods = [name for name in vars(Adapter) if name[0] != "_"]
    assert [name for name in methods if not re.search(rf"`{name}[`(]", page)] == []


@pytest.mark.parametrize("page", ["architecture.md", "contributing.md"])
def test_the_files_that_a_guide_names_exist(page):
    files = [f"/{path.relative_to(ROOT)}" for path in ROOT.glob("[vt]*/**/*.py")]
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / page).read_text())
    assert named and [n for n in named if not any(f.endswith(f"/{n}") for f in files)] == []
