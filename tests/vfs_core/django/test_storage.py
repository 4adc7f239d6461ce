"""The Django storage under `FileField` and `collectstatic`, on each kind of store."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from urllib.request import urlopen

import pytest

from vfs_core import ConfigError, LimitError


@pytest.fixture(scope="module")
def Storage():
    import django
    from django.conf import settings

    from vfs_core.django import Storage

    if not settings.configured:
        settings.configure(
            INSTALLED_APPS=["django.contrib.staticfiles"],
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
            STATIC_URL="/static/",
            MEDIA_URL="/media/",
        )
        django.setup()
    return Storage


@pytest.fixture(params=["local", "memory", "minio"])
def options(request, new_store):
    url, options = new_store(request.param)
    return {"url": url + "/new" * (request.param != "memory"), **options}


def content(data, name=None):
    from django.core.files.base import ContentFile

    return ContentFile(data, name)


def configured(alias, options, backend="vfs_core.django.Storage", **more):
    from django.test import override_settings

    return override_settings(STORAGES={alias: {"BACKEND": backend, "OPTIONS": options}}, **more)


@pytest.fixture(scope="module")
def Report(Storage):
    from django.db import connection, models

    class Report(models.Model):
        file = models.FileField(upload_to="reports")

        class Meta:
            app_label = "shop"

    with connection.schema_editor() as editor:
        editor.create_model(Report)
    return Report


def test_a_file_field(Report, options, tmp_path, monkeypatch):
    # Django's own `File` would take this for the stored file.
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports/é.csv").write_text("a file on the server's disk")
    monkeypatch.chdir(tmp_path)
    with configured("default", options):
        first, second = (Report.objects.create(file=content(n, "é.csv")) for n in ("1", b"22"))
        file = Report.objects.get(pk=first.pk).file
        assert (file.name, file.size, file.read(), file.file.size) == ("reports/é.csv", 1, b"1", 1)
        file.close()
        with file.open("r") as again:
            assert again.read() == "1"
        assert second.file.name != file.name and list(second.file.chunks(1)) == [b"2", b"2"]
        if options["url"].startswith("s3"):
            with urlopen(file.url) as reply:
                assert (reply.read(), reply.headers["Content-Type"]) == (b"1", "text/csv")
        else:
            assert file.url == "/media/reports/%C3%A9.csv"
        with pytest.raises(ZeroDivisionError), file.storage.open(file.name, "wb") as writer:
            writer.write(b"half"), 1 / 0
        second.file.delete()
        assert file.storage.listdir("reports") == ([], ["é.csv"]) and file.size == 1


def test_collectstatic_with_a_manifest(Storage, options, tmp_path):
    from django.contrib.staticfiles.storage import ManifestFilesMixin, staticfiles_storage
    from django.core.management import call_command

    global Hashed
    Hashed = type("Hashed", (ManifestFilesMixin, Storage), {})
    (tmp_path / "css").mkdir()
    (tmp_path / "css/a.css").write_text('b { background: url("../b.png") }')
    (tmp_path / "b.png").write_bytes(b"\x89PNG")
    headers = {"Cache-Control": "max-age=31536000"}
    options |= {"base_url": "https://cdn.example", "headers": headers}
    with configured("staticfiles", options, f"{__name__}.Hashed", STATICFILES_DIRS=[tmp_path]):
        assert "2 static files copied" in call_command("collectstatic", "--no-input")
        assert "0 static files copied" in call_command("collectstatic", "--no-input")
        fs, url = staticfiles_storage.filesystem, staticfiles_storage.url
        sheet = url("css/a.css").removeprefix("https://cdn.example/")
        assert url("b.png").rpartition("/")[2] in fs.read_text(sheet) and sheet != "css/a.css"
        assert fs.stat(sheet).headers == headers
        fs.write("old/stale.js", "")
        call_command("collectstatic", "--no-input", "--clear", verbosity=0)
        assert not fs.exists("old/stale.js") and fs.exists(sheet)


def test_racing_saves_of_one_name_all_survive(Storage, options):
    storage = Storage(**options)
    with ThreadPoolExecutor(4) as pool:
        names = list(pool.map(lambda n: storage.save("a.txt", content(str(n))), range(4)))
    assert list(storage.filesystem.read_many(names).values()) == [b"0", b"1", b"2", b"3"]


def test_a_sqlite_file_is_made_by_the_first_save(Storage, tmp_path):
    storage = Storage(f"sqlite://{tmp_path}/media.db")
    assert not storage.exists("a") and list(tmp_path.iterdir()) == []
    assert storage.size(storage.save("a", content(b"12"))) == 2


def test_a_registry_name_with_the_current_tenant(Storage, tmp_path):
    from django.core.exceptions import SuspiciousFileOperation
    from django.test import override_settings

    config = '[filesystems.media]\nurl = "t/{tenant}"\nquota = { max_bytes = 5 }\nhide = [".env"]'
    (tmp_path / "vfs.toml").write_text(config)
    tenant = ContextVar("tenant")
    storage = Storage(name="media", tenant=tenant.get)
    with override_settings(VFS_REGISTRY=tmp_path / "vfs.toml", FILE_UPLOAD_PERMISSIONS=0o640):
        for each in ("acme", "globex"):
            tenant.set(each)
            assert storage.save("a", content(each[:4])) == "a"
        for error, call in (
            (LimitError, lambda: storage.save("b", content("12"))),
            (PermissionError, lambda: storage.save(".env", content(""))),
            (SuspiciousFileOperation, lambda: storage.open("../acme/a")),
            (SuspiciousFileOperation, lambda: storage.listdir(".vfs")),
            (ConfigError, Storage),
            (ConfigError, lambda: Storage(name="media", region="x")),
        ):
            with pytest.raises(error):
                call()
    stored = tmp_path / "t/acme/a"
    assert (stored.read_text(), stored.stat().st_mode & 0o777) == ("acme", 0o640)
    assert Storage(name="media").deconstruct() == ("vfs_core.django.Storage", (), {"name": "media"})
