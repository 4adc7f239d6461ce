"""Every public name has a docstring that an editor can show, and docs/api.md matches them."""

import doctest
import re

import pytest

import vfs_actions
import vfs_core
from tests import reference


@pytest.fixture(scope="module", params=reference.MODULES)
def items(request):
    return list(reference.items_of(request.param))


def test_every_public_name_has_a_docstring(items):
    assert [item.name for item in items if not (item.doc or item.inherits)] == []


def test_every_docstring_names_its_arguments(items):
    """One that starts with "As `other`" takes them from that other."""
    unnamed = [
        f"{item.name}: {name}"
        for item in items
        for name in item.parameters
        if not item.doc.startswith("As `") and not re.search(rf"`{name}`|\b{name}[:,] ", item.doc)
    ]
    assert unnamed == []


def test_the_examples_in_docstrings_run(items, tmp_path_factory, monkeypatch):
    public = {name: getattr(m, name) for m in (vfs_core, vfs_actions) for name in m.__all__}
    for item in (item for item in items if ">>>" in item.doc):
        monkeypatch.chdir(tmp_path_factory.mktemp("example"))
        fs = vfs_core.open_filesystem("memory://")
        names = public | {"fs": fs}
        names["toolkit"] = vfs_actions.Toolkit(allow="write")
        names["context"] = vfs_actions.ActionContext(fs)
        example = doctest.DocTestParser().get_doctest(item.doc, names, item.name, None, 0)
        assert doctest.DocTestRunner().run(example).failed == 0, item.name


def test_the_reference_is_up_to_date():
    is_current = reference.PAGE.read_text() == reference.page()
    assert is_current, "run: python -m tests.reference"
