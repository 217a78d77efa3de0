"""Times PyTorch, eager and compiled, on the rows of `ballast-bench layers`, and writes a table and a chart."""

import csv
import math
import statistics
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from bench import Row, run_bench
from chart import bar_chart
from times import TYPES, device_parser, replay_us, side_stream

Tensors = dict[str, torch.Tensor]


def norm_by_sample(op: str, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    if op == "layer_norm":
        return F.layer_norm(x, weight.shape, weight, bias)
    if op == "channel_layer_norm":
        return F.layer_norm(x.movedim(1, -1), weight.shape, weight, bias).movedim(-1, 1)
    return F.group_norm(x, 32, weight, bias) if op == "group_norm" else F.instance_norm(x, weight=weight, bias=bias)


def forward(op: str, t: Tensors) -> torch.Tensor:
    x = t["x"]
    if op == "rms_norm":
        return F.rms_norm(x, t["weight"].shape, t["weight"].to(x.dtype))
    if op.endswith("_norm"):
        return norm_by_sample(op, x, t["weight"].to(x.dtype), t["bias"].to(x.dtype))
    if op.startswith("l"):
        return F.normalize(x, p=int(op[1]), dim=1)
    if op.startswith("prelu"):
        slope = t["weight"].to(x.dtype)
        return F.prelu(x.flatten(1), slope).view_as(x) if op == "prelu_element" else F.prelu(x, slope)
    y = F.batch_norm(x, t["mean"], t["var"], t["weight"], t["bias"], training=is_training(op))
    if "side" in t:
        return y.add_(t["side"]).relu_()
    return F.leaky_relu_(y) if op == "abn_leaky" else y


def is_training(op: str) -> bool:
    return op.endswith("_train") or op == "abn_leaky"


def group_of(op: str, device: str) -> str:
    if op.endswith("_norm"):
        return "layer, RMS, group and instance norms"
    if device == "cuda":
        return "training BN" if is_training(op) else "the other rows"
    return {"b": "SpatialBN", "a": "InPlaceABN", "l": "Normalize", "p": "PReLU"}[op[0]]


def make_call(row: Row, device: str, function: Callable[[str, Tensors], torch.Tensor]) -> Callable[[], object]:
    op, shape = row["op"], [int(size) for size in row["shape"].split("x")]
    last = torch.channels_last_3d if len(shape) == 5 else torch.channels_last
    layout = last if row["layout"] == "nhwc" else torch.contiguous_format

    def data() -> torch.Tensor:
        return torch.randn(shape, dtype=TYPES[row["dtype"]], device=device).contiguous(memory_format=layout)

    t = {"x": data(), **({"side": data()} if "_add_" in op else {})}
    count = {"prelu_scalar": 1, "prelu_element": math.prod(shape[1:])}.get(op, shape[1])
    state = [] if op.startswith("l") else ["weight"] if op.startswith("prelu") else ["weight", "bias", "mean", "var"]
    if op.endswith("_norm"):
        count = shape[-1] if op in ("layer_norm", "rms_norm") else shape[1]
        state = ["weight"] if op == "rms_norm" else ["weight", "bias"]
    t |= {name: torch.rand(count, device=device) + 0.5 for name in state}
    if "infer" in op:
        return lambda: function(op, t)
    leaves = [x.requires_grad_() for name, x in t.items() if name not in ("mean", "var")]
    dy = data()
    return lambda: (y := function(op, t), torch.autograd.grad(y, leaves, dy))


def microseconds(row: Row, device: str, compiled: bool) -> float:
    """The time of one call, among calls on enough sets of tensors to defeat the cache."""
    torch.compiler.reset()
    function = torch.compile(forward, dynamic=False) if compiled else forward
    size = math.prod(int(n) for n in row["shape"].split("x")) * TYPES[row["dtype"]].itemsize
    rotation = 2**28 if device == "cuda" else 2**26
    calls = [make_call(row, device, function) for _ in range(min(max(math.ceil(rotation / size), 2), 64))]
    results: list[object] = [None] * len(calls)

    def step() -> None:
        for i, call in enumerate(calls):
            results[i] = None
            results[i] = call()

    step()
    results[:] = [None] * len(calls)
    return replay_us(step, device, 15) / len(calls)


def main() -> None:
    parser = device_parser(__doc__)
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile")
    parser.add_argument("--out", default="layers", help="writes OUT.csv and OUT.svg")
    flags = parser.parse_args()
    device, rows = run_bench(flags.programs, "layers", "--device", flags.device, "--filter", flags.filter)
    if not rows:
        parser.error(f"no row holds '{flags.filter}'")

    bars, gains = {}, []
    modes = {"eager_us": False} | ({} if flags.eager else {"compiled_us": True})
    for row in rows:
        row |= {name: f"{microseconds(row, flags.device, compiled):.1f}" for name, compiled in modes.items()}
        print(*row.values(), sep=",", flush=True)
        ours, theirs, floor = float(row["us"]), min(float(row[name]) for name in modes), float(row["floor_us"])
        bars[" ".join(list(row.values())[:4])] = (ours / floor, theirs / floor)
        gains.append((group_of(row["op"], flags.device), theirs / ours, ours / floor))
    for name in dict.fromkeys(gain[0] for gain in gains):
        speeds, overs = zip(*(gain[1:] for gain in gains if gain[0] == name), strict=True)
        speed, over = statistics.geometric_mean(speeds), statistics.geometric_mean(overs)
        print(f"{name}: {speed:.2f} times as fast as PyTorch (at least {min(speeds):.2f}), {over:.2f} times the floor")

    with open(f"{flags.out}.csv", "w", newline="") as table:
        writer = csv.DictWriter(table, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    title = f"Time over the memory floor, on {device}"
    peer = f"PyTorch {torch.__version__.split('+')[0]}" + ("" if flags.eager else ", the faster of eager and compiled")
    Path(f"{flags.out}.svg").write_text(bar_chart(title, ("Ballast", peer), bars))


if __name__ == "__main__":
    with torch.cuda.stream(side_stream()):
        main()
