"""Running ballast-bench, and timing by its method."""

import csv
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

Row = dict[str, str]


def run_bench(programs: Path, *arguments: str | Path) -> tuple[str, list[Row]]:
    """The name of the device, and the rows."""
    done = subprocess.run([programs / "ballast-bench", *arguments], check=True, capture_output=True, text=True)
    return done.stderr.splitlines()[0], list(csv.DictReader(done.stdout.splitlines()))


def median_seconds(step: Callable[[], object]) -> float:
    """Of 15 calls, after 3 to warm up."""
    times = []
    for _ in range(18):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:])
