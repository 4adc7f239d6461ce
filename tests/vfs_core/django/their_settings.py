"""Settings for Django's `runtests.py` that put our storage in the place of its own two."""

import json
import os
import uuid

import django.core.files.storage as theirs
from django.conf import settings

from vfs_core.django import Storage

SECRET_KEY = "unused"
USE_TZ = False
DATABASES = {name: {"ENGINE": "django.db.backends.sqlite3"} for name in ("default", "other")}
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"


class OnDisk(Storage):
    """Adds only the folder's path, through which the tests look at what was stored."""

    OS_OPEN_FLAGS = os.O_EXCL

    def __init__(self, location=None, **options):
        self.location = os.path.abspath(location or settings.MEDIA_ROOT)
        options.setdefault("allow_overwrite", not self.OS_OPEN_FLAGS & os.O_EXCL)
        super().__init__(self.location, **options)

    def path(self, name):
        return os.path.join(self.location, name)


class Elsewhere(Storage):
    def __init__(self, **options):
        url, given = json.loads(os.environ["STORE"])
        super().__init__(
            url if url == "memory://" else f"{url}/{uuid.uuid4().hex}", **given | options
        )


theirs.FileSystemStorage, theirs.InMemoryStorage = OnDisk, Elsewhere
