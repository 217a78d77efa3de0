"""Times eager PyTorch on the rows of `ballast-bench ops`, under the same numerical settings."""

import functools
import operator
from collections.abc import Callable

import torch
import torch.nn.functional as F
from bench import Row
from times import TYPES, Peer, make_parser, replay_us, run_ballast, summarize

ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}
DESCRIPTION = ("op", "shapes", "dtype", "layout", "args", "sets")


class Call:
    """One call of a row, with tensors of its own. Results that PyTorch leaves as views are copied, as Ballast's are."""

    def __init__(self, row: Row, device: str) -> None:
        self.op = row["op"]
        pairs = (arg.split("=") for arg in row["args"].split())
        self.args = {name: [int(n) for n in values.split(":")] for name, values in pairs}
        self.layout = torch.channels_last if row["layout"] == "nhwc" else torch.contiguous_format
        shapes = [[int(n) for n in shape.split("x")] for shape in row["shapes"].split("+")]
        options = {"dtype": TYPES[row["dtype"]], "device": device, "memory_format": self.layout}
        self.inputs = [torch.empty(shape, **options).normal_() for shape in shapes]
        self.index = self.make_index()
        self.dy = torch.randn_like(self.forward())
        self.leaves = [x.requires_grad_() for x in self.inputs[self.op == "conv_stem" :]]
        self.results: list[torch.Tensor] = []

    def __call__(self) -> None:
        self.results.clear()
        y = self.forward()
        gradients = torch.autograd.grad(y, self.leaves, self.dy)
        self.results = [y.detach(), *(g.contiguous(memory_format=self.layout) for g in gradients)]

    def make_index(self) -> "torch.Tensor | None":
        x = self.inputs[0]
        shape = list(x.shape)
        if self.op == "cross_entropy":
            return torch.randint(shape.pop(1), shape, device=x.device)
        if not self.op.startswith("gather"):
            return None
        axis = self.args["axis"][0]
        drawn = shape.copy() if self.op == "gather" else [1] * len(shape)
        shape[axis] = drawn[axis] = self.args["picks"][0]
        return torch.randint(x.shape[axis], drawn, device=x.device).expand(shape).contiguous()

    def forward(self) -> torch.Tensor:
        x, arg = self.inputs[0], {name: values[0] for name, values in self.args.items()}
        axes = self.args.get("axes", [])
        if self.op in ARITHMETIC:
            return ARITHMETIC[self.op](*self.inputs)
        if self.op.startswith("conv"):
            return F.conv2d(*self.inputs, **arg)
        ops: dict[str, Callable[[], torch.Tensor]] = {
            "concat": lambda: torch.cat(self.inputs, arg["axis"]),
            "slice": lambda: x[(slice(None),) * arg["axis"] + (slice(arg["start"], arg["end"], arg["step"]),)].clone(
                memory_format=self.layout
            ),
            "permute": lambda: x.permute(axes).contiguous(memory_format=self.layout),
            "relayout": lambda: x.contiguous(memory_format=torch.channels_last),
            "to_bf16": lambda: x.bfloat16(),
            "sum": lambda: x.sum(axes, keepdim=True),
            "mean": lambda: x.mean(axes, keepdim=True),
            "max": lambda: x.max(*axes, keepdim=True).values,
            "softmax": lambda: x.softmax(arg["axis"]),
            "log_softmax": lambda: x.log_softmax(arg["axis"]),
            "cross_entropy": lambda: F.cross_entropy(x, self.index),
            "max_pool": lambda: F.max_pool2d(x, arg["window"], arg["stride"], arg["padding"]),
            "avg_pool": lambda: F.avg_pool2d(x, arg["window"], arg["stride"], arg["padding"]),
            "global_avg_pool": lambda: F.adaptive_avg_pool2d(x, 1),
            "global_max_pool": lambda: F.adaptive_max_pool2d(x, 1),
            "resize": lambda: F.interpolate(x, self.args["size"], mode="bilinear"),
            "dropout": lambda: F.dropout(x, arg["percent"] / 100),
            "gather": lambda: x.gather(arg["axis"], self.index),
            "gather_rows": lambda: x.gather(arg["axis"], self.index),
        }
        return ops[self.op]()


def measure(row: Row, device: str) -> Row:
    calls = [Call(row, device) for _ in range(int(row["sets"]))]
    calls[0]()  # tunes a convolution

    def step() -> None:
        for call in calls:
            call()

    return {"us": f"{replay_us(step, device, 7) / len(calls):.1f}"}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--tf32", action="store_true", help="allow TF32 in both")
    parser.add_argument("--nondeterministic", action="store_true", help="allow such convolutions in both")
    flags = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = flags.tf32
    torch.backends.cudnn.deterministic = not flags.nondeterministic
    settings = [f"--{name}" for name in ("tf32", "nondeterministic") if getattr(flags, name)]
    # PyTorch always lets cuDNN use Winograd's transform and the FFT.
    notes, rows = run_ballast(flags, "ops", "--winograd", *settings)
    peer = Peer(flags.peer, notes[0])
    ratios: dict[str, float] = {}
    print(*rows[0], "pytorch_us", "ratio", sep=",")
    for row in rows:
        key = {name: row[name] for name in DESCRIPTION} | {"settings": " ".join(settings)}
        theirs = peer.figures(key, functools.partial(measure, row, flags.device))["us"]
        name = ",".join(row[name] for name in DESCRIPTION[:-1])
        ratios[name] = float(row["us"]) / float(theirs)
        print(*row.values(), theirs, f"{ratios[name]:.2f}", sep=",", flush=True)
    summarize("convolutions", {name: ratio for name, ratio in ratios.items() if name.startswith("conv")})
    summarize("other ops", {name: ratio for name, ratio in ratios.items() if not name.startswith("conv")})
    summarize("all rows", ratios)


if __name__ == "__main__":
    main()
