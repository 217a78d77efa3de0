"""Compares ballast-op with PyTorch on seeded random cases. The reference is always float64, on the CPU."""

import argparse
import math
import random
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]

# On |ours - theirs| / (|theirs| + the result's typical size).
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2.4e-2}
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 24, 31, 32, 61, 64, 127]
DIFFERENTIABLE = ("x", "side", "weight", "bias", "slope")
ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "identity": lambda t: t,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "silu": F.silu,
}


@dataclass
class Case:
    op: str
    dtype: torch.dtype
    inputs: Tensors
    flags: list[str] = field(default_factory=list)
    expected: Tensors = field(default_factory=dict)

    def add_data(self, name: str, values: torch.Tensor) -> None:
        self.inputs[name] = values.to(self.dtype)

    def add_state(self, name: str, values: torch.Tensor) -> None:
        self.inputs[name] = values.to(torch.float64 if self.dtype == torch.float64 else torch.float32)

    def solve(self, forward: Callable[[Tensors], tuple[torch.Tensor, torch.Tensor | None]]) -> None:
        """`forward` gives the output, and the argument of its activation if that was itself computed."""
        t = {name: x.double().clone().requires_grad_(name in DIFFERENTIABLE) for name, x in self.inputs.items()}
        y, argument = forward(t)
        dy = torch.randn(y.shape)
        if argument is not None:  # so near a kink, rounding decides the side
            dy = dy * (argument.abs() > 1e-4)
        self.add_data("dy", dy)
        y.backward(self.inputs["dy"].double())
        self.expected = {"y": y.detach()}
        for name, x in t.items():
            self.expected.update({"d" + name: x.grad} if x.requires_grad else {name: x})


def draw_shape(rng: random.Random, least_rank: int, least_per_channel: int = 1) -> list[int]:
    while True:
        shape = [rng.choice(SIZES) for _ in range(rng.randint(least_rank, 5))]
        per_channel = math.prod(shape[:1] + shape[2:])
        if math.prod(shape) <= 200_000 and per_channel >= least_per_channel:
            return shape


def batch_norm_case(rng: random.Random, dtype: torch.dtype, in_place: bool) -> Case:
    shape = draw_shape(rng, 2, 8)
    channels = shape[1]
    activation = rng.choice(["identity", "leaky_relu", "elu"] + ([] if in_place else ["relu", "silu"]))
    training, momentum, eps = rng.random() < 0.7, rng.choice([0.1, 0.37, 1.0]), rng.choice([1e-5, 1e-3])
    absolute = in_place and rng.random() < 0.5
    case = Case("inplace_abn" if in_place else "batch_norm", dtype, {})
    case.flags = ["--activation", activation, "--momentum", str(momentum), "--eps", str(eps)]
    case.flags += [] if training else ["--eval"]
    case.flags += ["--scale", "absolute" if absolute else "signed"] if in_place else []
    if rng.random() < 0.3:
        cuts = sorted(rng.randint(0, shape[0]) for _ in range(rng.randint(1, 3)))
        case.flags += ["--parts", ",".join(str(b - a) for a, b in zip([0, *cuts], [*cuts, shape[0]], strict=True))]

    case.add_data("x", torch.randn(shape) * 2 + 1)
    saturates = in_place and activation == "elu"  # keep away from where ELU cannot be inverted
    if saturates or rng.random() < 0.85:
        size = (torch.rand(channels) + 0.5) / (4 if saturates else 1)
        case.add_state("weight", size * torch.randn(channels).sign())
        case.add_state("bias", torch.randn(channels) * size / 2)
    if not training or rng.random() < 0.85:
        case.add_state("running_mean", torch.randn(channels))
        case.add_state("running_var", torch.rand(channels) * 4 + 2)
    if not in_place and rng.random() < 0.4:
        case.add_data("side", torch.randn(shape))
    if activation == "leaky_relu" and rng.random() < 0.4:
        case.add_state("slope", torch.rand(channels) - 0.1)

    def forward(t: Tensors) -> tuple[torch.Tensor, torch.Tensor]:
        weight = t["weight"].abs() + eps if absolute and "weight" in t else t.get("weight")
        moments = t.get("running_mean"), t.get("running_var")
        z = F.batch_norm(t["x"], *moments, weight, t.get("bias"), training, momentum, eps) + t.get("side", 0)
        return (F.prelu(z, t["slope"]) if "slope" in t else ACTIVATIONS[activation](z)), z

    case.solve(forward)
    return case


def normalize_case(rng: random.Random, dtype: torch.dtype) -> Case:
    shape = draw_shape(rng, 1)
    p, axis, eps = rng.choice([1, 2]), rng.randrange(-len(shape), len(shape)), rng.choice([1e-12, 1e-12, 2.7])
    case = Case("normalize", dtype, {}, ["--p", str(p), f"--axis={axis}", "--eps", str(eps)])
    x = torch.randn(shape)
    case.add_data("x", x + 0.1 * x.sign())  # a vector of one tiny value has a gradient of 0 / tiny
    case.solve(lambda t: (F.normalize(t["x"], p, axis, eps), None))
    return case


def prelu_case(rng: random.Random, dtype: torch.dtype) -> Case:
    shape = draw_shape(rng, 2)
    slopes = rng.choice([[1], shape[1:2], shape[1:], shape])
    case = Case("prelu", dtype, {})
    case.add_data("x", torch.randn(shape) * (torch.rand(shape) > 0.05))  # some exact zeros
    case.add_state("weight", torch.randn(slopes))

    def forward(t: Tensors) -> tuple[torch.Tensor, None]:
        if len(slopes) == 1:
            return F.prelu(t["x"], t["weight"]), None
        return F.prelu(t["x"].reshape(-1, math.prod(slopes)), t["weight"].flatten()).view(shape), None

    case.solve(forward)
    return case


def make_case(seed: int) -> Case:
    """Every second case is float64."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    dtype = torch.float64 if seed % 2 == 0 else rng.choice(list(TOLERANCES)[1:])
    kind = rng.random()
    if kind < 0.65:
        case = batch_norm_case(rng, dtype, in_place=kind < 0.3)
    else:
        case = normalize_case(rng, dtype) if kind < 0.83 else prelu_case(rng, dtype)
    case.flags += ["--layout", rng.choice(["nchw", "nhwc"])] + (["--unaligned"] if rng.random() < 0.3 else [])
    return case


def error_of(case: Case, name: str, actual: Tensors) -> float:
    expected = case.expected[name]
    if name not in actual or actual[name].shape != expected.shape:
        return math.inf
    # A sum of n terms of size 1 is typically sqrt(n), even where it happens to cancel.
    terms = case.inputs["x"].numel() / expected.numel() if name in ("dweight", "dbias", "dslope") else 0
    typical = max(expected.square().mean().sqrt().item(), math.sqrt(terms), 0.25)
    error = (actual[name].double() - expected).abs() / (expected.abs() + typical)
    return float(error.nan_to_num(math.inf).max())


def run_ballast(program: str, device: str, cases: list[Case]) -> list[Tensors]:
    with tempfile.TemporaryDirectory() as folder:
        lines = []
        for i, case in enumerate(cases):
            save_file(case.inputs, f"{folder}/{i}.in")
            lines.append(shlex.join([case.op, f"{i}.in", f"{i}.out", "--device", device, *case.flags]))
        Path(folder, "jobs").write_text("\n".join(lines))
        environment = ["env", "BALLAST_LOG=error"]
        if subprocess.run(
            [*environment, Path(program).resolve(), "--jobs", "jobs"], cwd=folder, check=False
        ).returncode:
            sys.exit(1)
        return [load_file(f"{folder}/{i}.out") for i in range(len(cases))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", help="the folder with ballast-op")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--cases", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    args = parser.parse_args()
    if args.cases < 1:
        parser.error(f"expected one case or more, got {args.cases}")
    torch.set_default_dtype(torch.float64)

    seeds = range(args.seed, args.seed + args.cases)
    cases = [make_case(seed) for seed in seeds]
    errors: dict[tuple[str, torch.dtype], list[float]] = defaultdict(list)
    failed = 0
    for seed, case, actual in zip(
        seeds, cases, run_ballast(f"{args.programs}/ballast-op", args.device, cases), strict=True
    ):
        error, name = max((error_of(case, name, actual), name) for name in case.expected)
        errors[case.op, case.dtype].append(error)
        if error > TOLERANCES[case.dtype]:
            failed += 1
            print(
                f"seed {seed}: {name} is off by {error:.2g}:", case.op, case.dtype, *case.inputs["x"].shape, *case.flags
            )

    print(f"PyTorch {torch.__version__}, Ballast on device {args.device}")
    print(f"{'op':<12} {'type':<9} {'cases':>5} {'worst':>8} {'tolerance':>9}")
    for (op, dtype), found in sorted(errors.items(), key=lambda entry: (entry[0][0], TOLERANCES[entry[0][1]])):
        print(f"{op:<12} {str(dtype)[6:]:<9} {len(found):>5} {max(found):>8.1e} {TOLERANCES[dtype]:>9.1e}")
    print(f"{len(cases) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
