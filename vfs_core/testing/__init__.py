"""The conformance suite: what every filesystem must do, as tests for pytest."""

from vfs_core.errors import MissingExtraError

try:
    import pytest
except ImportError as error:
    raise MissingExtraError.naming("testing", "the conformance suite") from error

# Must come before the imports below, so that a failed `assert` shows its values.
pytest.register_assert_rewrite(
    *(
        f"{__name__}.{module}"
        for module in ("checks", "conditions", "files", "history", "processes", "refusals", "trees")
    )
)

from vfs_core.testing.conditions import ConditionChecks  # noqa: E402
from vfs_core.testing.files import FileChecks  # noqa: E402
from vfs_core.testing.history import HistoryChecks  # noqa: E402
from vfs_core.testing.processes import ProcessChecks  # noqa: E402
from vfs_core.testing.refusals import RefusalChecks  # noqa: E402
from vfs_core.testing.trees import ListingChecks, TreeChecks  # noqa: E402

__all__ = ["FilesystemConformance"]


class FilesystemConformance(
    FileChecks,
    ListingChecks,
    TreeChecks,
    ConditionChecks,
    ProcessChecks,
    RefusalChecks,
    HistoryChecks,
):
    """Tests for pytest that every filesystem must pass. They use only the public API.

    Subclass it in a test module, with a fixture `fs` that returns a new, empty, writable
    filesystem. Nothing is skipped: a feature that `fs.supports` denies must raise
    `UnsupportedError`. Declare any other difference with one of these class attributes.

    Attributes:
        implicit_directories: A directory that was not explicitly created disappears with its last
            file.
        blind_writes: A plain write does not check what is there, so it misses a clash between `a`
            and `a/b`, and makes the file private.
        stores_content_types: A given content type must be kept, not guessed from the name.
        coarse_versions: Two quick writes of the same size may get the same version.
        git_revisions: Revisions are git's commits, which hold no empty directory and are never
            pruned or erased.
        forks: The fixture can be used in the child of a `fork`. Set it to false if it cannot, as
            when it relies on a thread.
        odd_names: Names that must be taken literally. Override it if the store cannot hold some.
    """
