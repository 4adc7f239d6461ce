"""Each extra alone, from a wheel and from a git URL: `python -m tests.install [PYTHON...]`."""

import itertools
import json
import os
import sys
import tempfile
from pathlib import Path

from tests.install.environments import JOBS, ROOT, Environment, build_wheel
from tests.stores import servers
from tests.stores.sftp import sftp_server

servers.isolate_environment()
with (
    tempfile.TemporaryDirectory() as scratch,
    servers.moto_server() as server,
    sftp_server(Path(scratch)) as sftp,
):
    os.environ.update(
        SFTP_URL=sftp.url(scratch), SFTP_OPTIONS=json.dumps(sftp.options, default=str)
    )
    os.environ.update(AWS_ENDPOINT_URL=server.endpoint, S3_URL=server.new_url())
    sources = {"wheel": build_wheel(scratch), "git": f"git+{ROOT.as_uri()}"}
    for python, source, extra in itertools.product(
        sys.argv[1:] or [sys.executable], sources, [*JOBS, "all"]
    ):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            environment = Environment(folder, sources[source], extra, python)
            for job in JOBS.keys() - {"testing"} if extra == "all" else {"", extra}:
                status, line = environment.run(JOBS[job])
                assert status == 0, f"{python}, {source}, [{extra}]: {line}"
            if source == "wheel":
                for other in JOBS.keys() - {"", extra}:
                    is_fine = (
                        environment.names_missing(other) or not environment.run(JOBS[other])[0]
                    )
                    assert is_fine, (
                        f"[{extra}] without [{other}]: {environment.run(JOBS[other])[1]}"
                    )
        print(f"ok  {python}  {source}  [{extra}]", flush=True)
