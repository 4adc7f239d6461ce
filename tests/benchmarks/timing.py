"""Timing several ways of doing one job, in turns, and checking that they did the same job."""

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

OURS = "vfs"


@dataclass
class Side:
    run: Callable
    #: Untimed: what `run` returned, in a form that every side must agree on.
    answer: Callable = lambda result: result
    #: Untimed, before each round.
    before: Callable = lambda: None


@dataclass
class Row:
    work: str
    seconds: dict = field(default_factory=dict)
    #: For a peer, how many times faster than it we aim to be.
    targets: dict = field(default_factory=dict)
    #: In place of times: a measured amount, its limit, and their unit.
    count: tuple | None = None

    def ratio(self, peer):
        return self.seconds[peer] / self.seconds[OURS]

    def cells(self):
        if self.count:
            amount, limit, unit = self.count
            return (
                self.work,
                f"{unit}: {amount:,}",
                "",
                f"at most {limit:,}",
                _verdict(amount <= limit),
            )
        peers = (
            f"{peer} {readable(seconds)} ({self.ratio(peer):.2f}x)"
            for peer, seconds in self.seconds.items()
            if peer != OURS
        )
        timed = {peer: aim for peer, aim in self.targets.items() if peer in self.seconds}
        aims = ", ".join(f"{aim:.2g}x {peer}" for peer, aim in self.targets.items())
        verdict = _verdict(all(self.ratio(peer) >= aim for peer, aim in timed.items()))
        if timed != self.targets:
            verdict = "peer missing"
        return (
            self.work,
            readable(self.seconds[OURS]),
            "; ".join(peers),
            aims,
            verdict if aims else "",
        )


def _verdict(is_met):
    return "yes" if is_met else "**no**"


def readable(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            amount = seconds / size
            return f"{amount:.0f} {unit}" if amount >= 100 else f"{amount:.3g} {unit}"
    raise AssertionError


def compare(work, sides, targets=None, *, rounds=9, repeat=1):
    """The median of `rounds` turns of `repeat` calls, after one untimed turn for every side."""
    sides = {name: s if isinstance(s, Side) else Side(s) for name, s in sides.items() if s}
    samples = {name: [] for name in sides}
    for _ in range(rounds + 1):
        answers = {}
        for name, side in sides.items():
            side.before()
            gc.collect()
            run, started = side.run, time.perf_counter()
            for _ in range(repeat):
                result = run()
            samples[name].append((time.perf_counter() - started) / repeat)
            answers[name] = side.answer(result)
            del result
        for name, answer in answers.items():
            assert answer == answers[OURS], f"{work}: {name} gave another result"
    medians = {name: statistics.median(times[1:]) for name, times in samples.items()}
    return Row(work, medians, targets or {})


def median_time(run, before=lambda: None, seconds=0.15):
    """One call's median time, over as many calls as fit in `seconds`, and at least three."""
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        before()
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(*names):
    print()
    print_row(*names)
    print("|" + "---|" * len(names))
