"""The stores that `interfaces.py` times on, each filled with a tree and a history."""

import io
import itertools
import json
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.stores import repositories, servers
from vfs_core import Registry, UnsupportedError, open_filesystem

STORES = "memory", "disk", "views", "draft", "sqlite", "git", "minio"
TEXT = "".join(f"line {number:03d} of a small file\n" for number in range(40))
FILE, LARGE = "src/app/main.py", "large.log"
numbers = itertools.count()


class Stores(ExitStack):
    """Scratch folders, and the servers that have been needed so far."""

    def folder(self):
        return Path(self.enter_context(TemporaryDirectory(prefix="vfs-benchmark-")))

    @cached_property
    def minio(self):
        return self.enter_context(servers.minio_server(servers.in_memory()))

    @cached_property
    def git(self):
        return self.enter_context(repositories.http_backend(self.folder()))


class Scene:
    """A new store, with `size` times a small tree and history. Its methods set up one call.

    Attributes:
        config: A file that names the store `work`, for the `vfs` command.
    """

    def __init__(self, stores, store, size, *, is_shared=False):
        self.store, self.size, self.config = store, size, stores.folder() / "vfs.toml"
        keys = self._definition(stores, self.config.parent)
        self.config.write_text(f"filesystems.work = {_as_toml(keys)}")
        self.fs = fs = stores.enter_context(closing(Registry.from_file(self.config))).get("work")
        if store == "views" and not is_shared:  # A config cannot name a scope.
            self.fs = fs.scoped("tenant")
        self.refill()
        if store == "draft":
            self.fs = fs.draft("work")
            self.fs.write_many(dict.fromkeys(self.sources, TEXT + "staged"))
        self.revision = self.fs.commit().id
        for _ in range(size):
            for _ in range(3):
                self.commit()
                self.record()
            self.fs.tag(f"v{next(numbers)}")
            with suppress(UnsupportedError):
                self.fs.draft(f"idea {next(numbers)}").write("idea", TEXT)

    def _definition(self, stores, folder):
        match self.store:
            case "memory":
                return {"url": "memory://"}
            case "sqlite":
                return {"url": f"sqlite://{folder}/files.db", "options": {"create": True}}
            case "minio":
                return {"url": stores.minio.new_url(), "options": stores.minio.options}
            case "git":
                self.server = repositories.Repo.bare(stores.git.root / f"{next(numbers)}.git")
                url = f"{stores.git.url}/{self.server.folder.name}"
                options = {"token": repositories.TOKEN, "cache": str(folder / "clones")}
                open_filesystem(url, **options).close()
                return {"url": url, "options": options | {"fetch": False}}
        on_disk = {"url": str(folder / "root"), "options": {"create": True}}
        views = {"hide": [".env", "*.key"], "quota": {"max_files": 9999}}
        return on_disk | views if self.store == "views" else on_disk

    @property
    def sources(self):
        return [f"src/lib{number // 10}/{number % 10}.py" for number in range(10 * self.size)]

    def refill(self):
        """Write the tree: many files, a deep one and a large one."""
        deep = "deep/" * 4 * self.size + "file"
        large = {LARGE: TEXT * 200 * self.size}
        self.fs.write_many(dict.fromkeys([FILE, deep, *self.sources], TEXT) | large)

    def spare(self):
        self.fs.delete_directory("spare", recursive=True, missing_ok=True)
        self.fs.write("spare/file", TEXT)

    def spare_tree(self):
        self.spare()
        self.fs.copy("src", "spare/tree")

    def edit(self, fs=None):
        (fs or self.fs).write(FILE, f"{TEXT}{next(numbers)}")

    def commit(self):
        self.edit()
        self.fs.commit()

    def commits(self):
        for _ in range(3 * self.size):
            self.commit()

    def record(self):
        with self.fs.recording("edit") as tracked:
            self.edit(tracked)
        self.undo_id = tracked.undo_id

    def secret(self):
        with self.fs.recording("leak") as tracked:
            tracked.write("secret", TEXT)
            tracked.delete("secret")

    def _edit_all(self, fs):
        fs.write_many(dict.fromkeys(self.sources, f"{TEXT}{next(numbers)}"))

    def record_all(self):
        with self.fs.recording("edit", group=f"run-{next(numbers)}") as tracked:
            self._edit_all(tracked)
        self.undo_id = tracked.undo_id

    def draft_all(self):
        """Edit every source in the saved draft `plan`."""
        self.draft = self.fs.draft("plan")
        self.draft.discard()
        self._edit_all(self.draft)

    def document(self):
        import docx

        document = docx.Document()
        for _ in range(20 * self.size):
            document.add_paragraph(f"{TEXT}{next(numbers)}")
        document.save(file := io.BytesIO())
        self.fs.write("report.docx", file.getvalue())

    def post(self):
        import urllib3

        self.form = form = self.fs.signed_upload(FILE, max_bytes=2**20, overwrite=True)
        urllib3.request("POST", form.url, fields=form.fields | {"file": ("a", TEXT)})

    def forms(self):
        for _ in range(10 * self.size):
            self.fs.signed_upload(f"src/{next(numbers)}", max_bytes=1)

    def unpulled(self):
        self.fs.push()
        self.server.commit({"theirs": b"%d" % next(numbers)})


def _as_toml(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(f"{key} = {_as_toml(each)}" for key, each in value.items()) + "}"
