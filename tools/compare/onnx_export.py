"""Checks Ballast's ONNX exports with onnx.checker, and their results in ONNX Runtime at several input sizes."""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors import safe_open

LIMITS = {"ops": 1e-4, "half": 2e-2, "models": 1e-4, "graphs": 1e-4}


def distance(theirs: np.ndarray, ours: np.ndarray, random: bool) -> float:
    """The largest error, as a fraction of the largest value if that is above 1. NaN if only one side has a NaN."""
    if theirs.shape != ours.shape or theirs.dtype != ours.dtype:
        raise ValueError(f"got {theirs.dtype} {theirs.shape} for {ours.dtype} {ours.shape}")
    differs = (theirs != ours) & ~(np.isnan(theirs) & np.isnan(ours))
    if random or not differs.any():
        return 0.0
    scale = np.abs(ours[np.isfinite(ours)]).max(initial=1) if ours.dtype.kind == "f" else 1
    return float(np.abs(theirs[differs].astype(np.float64) - ours[differs]).max() / scale)


def worst_error(model: Path, tensors: dict[str, np.ndarray], metadata: dict[str, str]) -> float:
    if "error" in metadata:
        raise ValueError(metadata["error"])
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    if session.get_modelmeta().custom_metadata_map != {"name": metadata["name"]}:
        raise ValueError("the metadata differs")
    # Of a module that draws random numbers, only the shapes and types can be compared.
    random = "random" in metadata
    errors = []
    for run in range(int(metadata["runs"])):
        inputs = {port.name: tensors[f"{run}.input.{i}"] for i, port in enumerate(session.get_inputs())}
        errors += [distance(y, tensors[f"{run}.output.{i}"], random) for i, y in enumerate(session.run(None, inputs))]
    return float(np.max(errors))


def check_group(program: Path, group: str, count: int, verbose: bool) -> bool:
    errors, free, runs, failures = [0.0], Counter[str](), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([program, group, str(count), folder], check=True)
        paths = sorted(Path(folder).glob("*.tensors"), key=lambda path: int(path.stem))
        for path in paths:
            with safe_open(path, "numpy") as file:
                metadata, keys = file.metadata(), file.keys()
                tensors = {key: file.get_tensor(key) for key in keys}
            try:
                errors.append(worst_error(path.with_suffix(".onnx"), tensors, metadata))
                passed = errors[-1] <= LIMITS[group]
                outcome = f"error {errors[-1]:.1e} in {metadata['runs']} runs, free: {metadata['free']}"
                free[metadata["free"]] += 1
                runs += int(metadata["runs"])
            except Exception as error:  # the checker and the runtime have no common base class
                passed, outcome = False, str(error)
            failures += not passed
            if verbose or group == "models" or not passed:
                print(f"{'ok  ' if passed else 'FAIL'} {metadata['name']}: {outcome}")
    print(
        f"{group}: {failures} of {len(paths)} failed in {runs} runs; worst error {np.max(errors):.1e}, limit "
        f"{LIMITS[group]:.0e}; {free['sizes']} with free sizes, {free['batch']} with only a free batch"
    )
    return failures == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path)
    parser.add_argument("--only", nargs="+", choices=LIMITS, default=list(LIMITS), help="half is the ops in float16")
    parser.add_argument("--graphs", type=int, default=200, help="how many random graphs")
    parser.add_argument("--draws", type=int, default=3, help="how many random shapes for each op")
    parser.add_argument("--verbose", action="store_true", help="also list the cases that pass")
    flags = parser.parse_args()
    if min(flags.graphs, flags.draws) < 1:
        parser.error(f"expected one case or more, got {min(flags.graphs, flags.draws)}")
    onnxruntime.set_default_logger_severity(4)
    program = flags.programs / "ballast-compare-onnx"
    counts = {group: flags.graphs if group == "graphs" else flags.draws for group in flags.only}
    sys.exit(0 if all([check_group(program, group, count, flags.verbose) for group, count in counts.items()]) else 1)


if __name__ == "__main__":
    main()
