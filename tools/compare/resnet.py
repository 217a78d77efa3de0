"""Compares a pretrained ResNet with timm's: logits, the gradients of one training step, and the saved state."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]


def run_timm(name: str, weights: str, x: torch.Tensor, labels: torch.Tensor) -> tuple[Tensors, Tensors]:
    net = timm.create_model(name).to(x.dtype)
    net.load_state_dict(load_file(weights))
    with torch.no_grad():
        logits = net.eval()(x)
    torch.nn.functional.cross_entropy(net.train()(x), labels).backward()
    return {"logits": logits, **{key: p.grad for key, p in net.named_parameters()}}, net.state_dict()


def distance(ours: Tensors, theirs: Tensors) -> float:
    """The largest relative L2 error of any tensor. A NaN anywhere gives NaN."""
    errors = [(ours[key] - x).double().norm() / x.double().norm() for key, x in theirs.items() if key != "logits"]
    return float(torch.stack(errors).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path)
    parser.add_argument("model", choices=["resnet18", "resnet50"])
    parser.add_argument("--device", default="cpu", choices=["auto", "cpu", "cuda"], help="Ballast's")
    parser.add_argument("--weights", help="by default timm's a1_in1k, from Hugging Face")
    flags = parser.parse_args()
    weights = flags.weights or hf_hub_download(f"timm/{flags.model}.a1_in1k", "model.safetensors")
    torch.manual_seed(0)
    images, labels = torch.randn(4, 3, 224, 224), torch.randint(1000, (4,))

    rows = []
    exact: Tensors = {}
    for dtype in (torch.float64, torch.float32):
        x = images.to(dtype)
        theirs, state = run_timm(flags.model, weights, x, labels)
        exact = exact or theirs
        with tempfile.TemporaryDirectory() as folder:
            save_file({"x": x, "labels": labels}, f"{folder}/input")
            program = flags.programs / "ballast-compare-resnet"
            subprocess.run([program, flags.model, weights, folder, flags.device], check=True)
            ours, saved = load_file(f"{folder}/output"), load_file(f"{folder}/saved")
            timm.create_model(flags.model).load_state_dict(saved, strict=True)
            wide = dtype == torch.float64
            # In float32 some ReLUs fall on the other side, so PyTorch's own error is the yardstick.
            limit = 1e-9 if wide else max(3 * distance(theirs, exact), 1e-4)
            rows += [
                (f"{dtype} logits", float((ours["logits"] - theirs["logits"]).abs().max()), 1e-11 if wide else 1e-4),
                (f"{dtype} gradients, against float64", distance(ours, exact), limit),
                (f"{dtype} state after the step, loaded strictly", distance(saved, state), 1e-11 if wide else 1e-5),
            ]
    for name, error, limit in rows:
        print(f"{'ok  ' if error <= limit else 'FAIL'} {name}: error {error:.1e}, limit {limit:.1e}")
    sys.exit(0 if all(error <= limit for _, error, limit in rows) else 1)


if __name__ == "__main__":
    main()
