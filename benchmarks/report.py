"""Alternates runs, and prints their medians as rows of a Markdown table."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import astuple
from statistics import median

from benchmarks.loads import Sample

ROUNDS = int(os.environ.get("BENCH_ROUNDS", "3"))
RATE_COLUMNS = ("Ratio", "Server CPU µs per operation", "p99 ms")
TARGET_COLUMNS = ("Ratio", "Target", *RATE_COLUMNS[1:])

Run = Callable[[], dict[str, Sample]]


def heading(*columns: str) -> None:
    print()
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def medians(*runs: Run) -> list[dict[str, Sample]]:
    samples: list[dict[str, list[Sample]]] = [defaultdict(list) for _ in runs]
    for _ in range(ROUNDS):
        for run, kept in zip(runs, samples, strict=True):
            for work, sample in run().items():
                kept[work].append(sample)
    return [{work: _median(each) for work, each in kept.items()} for kept in samples]


def _median(samples: list[Sample]) -> Sample:
    return Sample(*map(median, zip(*map(astuple, samples))))


def rate_cells(sample: Sample, peer: Sample) -> tuple[str, str, str]:
    ours, theirs = sample.per_second, peer.per_second
    return f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}x"


def compare(ours: Run, theirs: Run, targets: dict[str, float] | None = None) -> None:
    our_samples, their_samples = medians(ours, theirs)
    for work, sample in our_samples.items():
        peer = their_samples[work]
        target = [f"{targets[work]:g}x" if work in targets else ""] if targets else []
        row(
            work,
            *rate_cells(sample, peer),
            *target,
            f"{sample.cpu_microseconds:.1f} / {peer.cpu_microseconds:.1f}",
            f"{sample.p99_ms:.1f} / {peer.p99_ms:.1f}",
        )


def print_costs(prefix: str, measured: dict[str, Sample], base: dict[str, Sample]) -> None:
    for work in measured:
        cost, base_cost = measured[work].cpu_microseconds, base[work].cpu_microseconds
        row(prefix + work, f"{cost:.1f}", f"{base_cost:.1f}", f"{cost / base_cost:.2f}x")


def print_savings(
    ours: dict[str, Sample], theirs: dict[str, Sample], targets: dict[str, float] | None = None
) -> None:
    """The ratio is their CPU over ours, so more is better."""
    for work in ours:
        cost, peer = ours[work].cpu_microseconds, theirs[work].cpu_microseconds
        target = [f"{targets[work]:g}x" if work in targets else ""] if targets else []
        row(work, f"{cost:.1f}", f"{peer:.1f}", f"{peer / cost:.2f}x", *target)
