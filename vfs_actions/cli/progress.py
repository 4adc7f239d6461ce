"""A progress bar for work that turns out to be long, on a terminal only."""

from __future__ import annotations

import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from vfs_actions.cli.terminal import escaped
from vfs_core import Progress

_QUIET_SECONDS = 0.3
_FRAME_SECONDS = 0.1


def is_file(stream: TextIO) -> bool:
    """Whether `stream` is a regular file, so that its output cannot mix with a bar on screen."""
    with suppress(OSError):
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    return False


@contextmanager
def progress_bar(
    title: str, *, is_wanted: bool = True
) -> Iterator[Callable[[Progress], None] | None]:
    """Yield a `progress=` callback, or `None` if no bar is shown. The bar pulses until called."""
    if not (is_wanted and sys.stderr.isatty()):
        yield None
        return
    bar = _Bar(title)
    drawing = threading.Thread(target=bar.draw, daemon=True)
    drawing.start()
    try:
        yield bar.report
    finally:
        bar.finished.set()
        drawing.join()


class _Bar:
    def __init__(self, title: str) -> None:
        self.finished = threading.Event()
        self._title = title
        self._started = time.monotonic()
        self._latest: Progress | None = None

    def report(self, progress: Progress) -> None:
        self._latest = progress

    def draw(self) -> None:
        if self.finished.wait(_QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.filesize import decimal
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        def frame() -> Table:
            seconds = time.monotonic() - self._started
            bar, facts, path = ProgressBar(None, width=20), f"{seconds:.0f} s", ""
            if (now := self._latest) is not None:
                # Counting a file as some bytes keeps the bar moving through many small ones.
                done, total = (
                    now.bytes_done + 50_000 * now.files_done,
                    now.bytes_total + 50_000 * now.files_total,
                )
                bar, path = ProgressBar(total, done, width=20), escaped(now.path.rpartition("/")[2])
                facts = (
                    f"{now.files_done:,}/{now.files_total:,} files,"
                    f" {decimal(now.bytes_done)} of {decimal(now.bytes_total)}, {facts}"
                )
            fixed = (Column(no_wrap=True) for _ in range(3))
            row = Table.grid(*fixed, Column(no_wrap=True, ratio=1), padding=(0, 1), expand=True)
            row.add_row(Text(self._title), bar, Text(facts), Text(path, style="dim"))
            return row

        console = Console(stderr=True)
        # Room for the terminal's own "^C", which would otherwise wrap and leave the bar behind.
        console.width = max(console.width - 4, 1)
        with Live(
            console=console,
            get_renderable=frame,
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as live:
            live.refresh()
            while not self.finished.wait(_FRAME_SECONDS):
                live.refresh()
