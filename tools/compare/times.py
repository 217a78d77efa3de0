"""What the comparisons of times share: flags, PyTorch's clock, its saved times and the report."""

import argparse
import csv
import functools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from bench import Row, bench_output

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


def device_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("programs", type=Path)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", choices=["cpu", "cuda"])
    parser.add_argument("--filter", default="", help="only the rows that hold this text")
    return parser


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = device_parser(description)
    parser.add_argument("--exclude", default="", help="leave out the rows that hold this text")
    parser.add_argument("--peer", type=Path, help="a CSV file that keeps PyTorch's times; only missing rows are timed")
    parser.add_argument("--csv", help="also write Ballast's own rows to this file")
    return parser


def run_ballast(flags: argparse.Namespace, *arguments: str) -> tuple[list[str], list[Row]]:
    """What ballast-bench says beside its rows, the device's name first, and the rows."""
    common = ["--device", flags.device, "--filter", flags.filter, "--exclude", flags.exclude]
    notes, rows = bench_output(flags.programs, *arguments, *common, *(["--csv", flags.csv] if flags.csv else []))
    if not rows:
        sys.exit("no row is left to time")
    print(f"{notes[0]}; PyTorch {torch.__version__}")
    return notes, rows


def replay_us(step: Callable[[], object], device: str, repeats: int) -> float:
    """As in ballast-bench: the median after 3 runs to warm up, on a GPU of a graph's replays between events."""
    if device == "cuda":
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        step()
        graph.capture_end()
    times: list[float] = []
    for _ in range(3 + repeats):
        if device == "cuda":
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times.append(1e3 * start.elapsed_time(end))
        else:
            begin = time.perf_counter()
            step()
            times.append(1e6 * (time.perf_counter() - begin))
    return statistics.median_high(times[3:])


class Peer:
    """PyTorch's figures for each row, which a file may keep from an earlier run."""

    def __init__(self, path: Path | None, device: str) -> None:
        self.path, self.device = path, device
        self.rows = list(csv.DictReader(path.read_text().splitlines())) if path and path.exists() else []

    def figures(self, key: Row, measure: Callable[[], Row]) -> Row:
        """Calls `measure` unless the file has a row with these cells, taken on this device with this PyTorch."""
        key = key | {"device": self.device, "pytorch": torch.__version__}
        for row in self.rows:
            if key.items() <= row.items():
                return row
        with torch.cuda.stream(side_stream()):
            self.rows.append(key | measure())
        torch.cuda.empty_cache()
        if self.path:
            with self.path.open("w", newline="") as file:
                writer = csv.DictWriter(file, self.rows[-1], lineterminator="\n")
                writer.writeheader()
                writer.writerows(self.rows)
        return self.rows[-1]


@functools.cache
def side_stream() -> "torch.cuda.Stream | None":
    """A graph cannot be captured on the default stream."""
    return torch.cuda.Stream() if torch.cuda.is_available() else None


def summarize(title: str, ratios: dict[str, float]) -> None:
    """Of Ballast's times over PyTorch's."""
    if ratios:
        worst = max(ratios, key=lambda name: ratios[name])
        mean = statistics.geometric_mean(ratios.values())
        print(f"{title}: geometric mean {mean:.2f} of PyTorch's time; the worst is {ratios[worst]:.2f}, {worst}")
