"""Each extra alone, from a wheel and from a git URL: `python -m tests.install [PYTHON...]`."""

import itertools
import os
import sys
import tempfile

from tests.install.environments import JOBS, ROOT, Environment, build_wheel
from tests.stores import servers

servers.isolate_environment()
with tempfile.TemporaryDirectory() as scratch, servers.moto_server() as server:
    os.environ.update(AWS_ENDPOINT_URL=server.endpoint, S3_URL=server.new_url())
    sources = {"wheel": build_wheel(scratch), "git": f"git+{ROOT.as_uri()}"}
    for python, source, extra in itertools.product(sys.argv[1:] or [sys.executable], sources, JOBS):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            environment = Environment(folder, sources[source], extra, python)
            for job in {"", extra}:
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
