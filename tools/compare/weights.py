"""Checks the files that Ballast reads and writes against PyTorch, torchvision and NumPy."""

import argparse
import contextlib
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from weight_forms import State, every_type, forms, strided

Rows = Iterator[tuple[bool, str]]

# Prints what ballast-compare-weights does, from a process that is as fresh.
MEASURE_TORCH = """
import re, sys, time, torch
memory = lambda name: 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
before, start, cpu = memory("VmRSS"), time.perf_counter(), time.process_time()
state = torch.load(sys.argv[1])
print(time.perf_counter() - start, time.process_time() - cpu, memory("VmHWM") - before)
"""


@contextlib.contextmanager
def ballast_model(programs: Path, name: str, x: torch.Tensor, folder: Path) -> Iterator[Callable[[str], torch.Tensor]]:
    """Gives a function from a file of weights to Ballast's logits."""
    np.save(folder / "x.npy", x.numpy())
    command = [str(programs / "ballast-compare-weights"), name, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def logits(path: str) -> torch.Tensor:
            assert process.stdin and process.stdout
            print(path, file=process.stdin, flush=True)
            if (answer := process.stdout.readline().strip()) != "ok":
                sys.exit(f"FAIL {answer}")
            return torch.from_numpy(np.load(folder / "logits.npy"))

        yield logits


def identical(ours: State, theirs: State) -> bool:
    def bits(x: torch.Tensor) -> tuple[object, ...]:
        return x.dtype, x.shape, x.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()

    return ours.keys() == theirs.keys() and all(bits(ours[key]) == bits(x) for key, x in theirs.items())


def convert(programs: Path, source: Path, target: Path) -> Path:
    subprocess.run([programs / "ballast-convert", source, target], check=True, stdout=subprocess.DEVNULL)
    return target


def check_forms(programs: Path, folder: Path) -> Rows:
    weights = hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
    net = timm.create_model("resnet50").eval()
    net.load_state_dict(load_file(weights))
    x = torch.randn(2, 3, 64, 64)
    with ballast_model(programs, "resnet50", x, folder) as logits:
        expected = logits(weights)
        error = float((expected - net(x)).abs().max())
        yield error <= 1e-4, f"ResNet-50 from safetensors: {error:.1e} from timm's logits"
        for name, write in forms(net):
            write(path := folder / name)
            got = logits(f"{path}\tmodel_ema" if name == "ema.pth" else str(path))
            yield torch.equal(got, expected), f"{name}: the same bits"
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for mmap in (False, True):
        saved = torch.load(folder / "saved.pth", weights_only=True, mmap=mmap)
        same = identical(saved, net.state_dict()) and list(saved) == list(net.state_dict())
        yield same, f"save(), then torch.load(weights_only=True, {mmap=})"


def check_torchvision(programs: Path, folder: Path) -> Rows:
    for theirs, ours in (("resnet18",) * 2, ("mobilenet_v2", "mobilenetv2_100"), ("efficientnet_b0",) * 2):
        net = torchvision.models.get_model(theirs)
        x = torch.randn(8, 3, 64, 64)
        for layer in net.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = None  # the moments of one batch, or the logits of random weights vanish
                layer.weight.uniform_(0.5, 1)
                layer.bias.uniform_(0, 1)
        net(x)
        torch.save(net.state_dict(), folder / "model.pth")
        expected = net.eval()(x)
        with ballast_model(programs, ours, x, folder) as logits:
            error = float((logits(str(folder / "model.pth")) - expected).abs().max() / expected.std(0).mean())
        yield error <= 1e-3, f"torchvision's {theirs}: error {error:.1e} of the logits' spread between images"


def check_types(programs: Path, folder: Path) -> Rows:
    state = every_type() | {"scalar": torch.tensor(1.5), "é/empty": torch.zeros(0, 3)}
    state |= {"expanded": torch.arange(3.0).expand(4, 3), "large": strided(torch.randn(70, 90, 110))}
    state |= {"complex": torch.randn(3, dtype=torch.complex64)}
    for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"):
        state[f"all {name}"] = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}"))
    torch.save(state, source := folder / "types.pth")
    converted = convert(programs, source, folder / "types.safetensors")
    yield identical(load_file(converted), state), "every type, from .pth to safetensors"
    yield identical(torch.load(convert(programs, converted, folder / "back.pth")), state), "and back"
    arrays = np.load(convert(programs, source, folder / "types.npz"))
    lacking = ("torch.bfloat16", "torch.float8")
    wide = {key: x.float() if str(x.dtype).startswith(lacking) else x for key, x in state.items()}
    same = all(arrays[key].dtype == x.numpy().dtype for key, x in wide.items())
    same &= all(np.array_equal(arrays[key], x.numpy(), equal_nan=True) for key, x in wide.items())
    yield same and len(arrays) == len(state), "every type to .npz, with float8 and bfloat16 as float32"


def check_speed(programs: Path, folder: Path) -> Rows:
    sizes = [1024, 2**18, 2**20, 3 * 2**20] * 60
    torch.save({str(i): torch.rand(size) for i, size in enumerate(sizes)}, path := folder / "large.pth")
    commands = [[str(programs / "ballast-compare-weights")], [sys.executable, "-c", MEASURE_TORCH]]
    # Each runs several times in a row, since a virtual machine's host takes back memory that has lain free.
    runs = [[subprocess.check_output([*command, path]).split() for _ in range(4)] for command in commands]
    ours, theirs = np.array(runs, float).min(1)
    size = path.stat().st_size
    times = f"{ours[0]:.2f} s ({ours[1]:.2f} of CPU), and torch.load {theirs[0]:.2f} s ({theirs[1]:.2f})"
    yield bool(ours[0] <= theirs[0]), f"a file of {size / 1e9:.2f} GB loads in {times}"
    yield bool(ours[2] <= 1.2 * size), f"in {ours[2] / size:.2f} times its size, and torch.load {theirs[2] / size:.2f}"


def check_huge(programs: Path, folder: Path) -> Rows:
    """One tensor is past 4 GB itself, and the next starts beyond that."""
    state = {"huge": torch.arange(2**29 + 1000), "after": torch.randn(5)}
    for new in (True, False):
        torch.save(state, source := folder / "huge.pth", _use_new_zipfile_serialization=new)
        back = torch.load(convert(programs, source, folder / "back.pth"), mmap=True)
        same = all(torch.equal(back[key], x) for key, x in state.items())
        yield same, f"{source.stat().st_size / 1e9:.2f} GB in the {'zip' if new else 'older'} form, read and written"


def main() -> None:
    checks = {"forms": check_forms, "torchvision": check_torchvision, "types": check_types, "speed": check_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*checks, "huge"],
        default=list(checks),
        help="by default all but huge, which takes 13 GB of memory and of disk",
    )
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    passed = True
    for name in flags.only:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            for good, about in checks.get(name, check_huge)(flags.programs, Path(folder)):
                print("ok  " if good else "FAIL", about, flush=True)
                passed &= good
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
