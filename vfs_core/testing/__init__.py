"""The conformance suite: what every filesystem must do, as tests for pytest.

Subclass `FilesystemConformance` in a test module, and give it a fixture `fs` that is a new, empty,
writable filesystem. Only the public API is used, so anything that has it can be tested.
"""

from vfs_core.errors import MissingExtraError

try:
    import pytest
except ImportError as error:
    raise MissingExtraError.naming("testing", "the conformance suite") from error

# Before they are imported, so that a failed `assert` shows its values.
pytest.register_assert_rewrite(
    *(
        f"{__name__}.{module}"
        for module in ("checks", "conditions", "files", "history", "refusals", "trees")
    )
)

from vfs_core.testing.conditions import ConditionChecks  # noqa: E402
from vfs_core.testing.files import FileChecks  # noqa: E402
from vfs_core.testing.history import HistoryChecks  # noqa: E402
from vfs_core.testing.refusals import RefusalChecks  # noqa: E402
from vfs_core.testing.trees import ListingChecks, TreeChecks  # noqa: E402

__all__ = ["FilesystemConformance"]


class FilesystemConformance(
    FileChecks, ListingChecks, TreeChecks, ConditionChecks, RefusalChecks, HistoryChecks
):
    """Every check. A feature that `fs.supports` denies must be an `UnsupportedError`.

    A store that differs in one of the permitted ways says so with a class attribute:
    `implicit_directories`, `blind_writes`, `stores_content_types`, `coarse_versions`, `odd_names`.
    """
