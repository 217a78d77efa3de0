"""Runs ballast-finetune and the same recipe in PyTorch. It fails if Ballast's mean is over a point behind."""

import argparse
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torchvision import transforms

BATCH, RATE = 64, 3e-4


def run_ballast(flags: argparse.Namespace, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [flags.programs / "ballast-finetune", "train", flags.data / "train", f"{folder}/model"]
        command += ["--test", flags.data / "test", "--weights", flags.weights, "--device", flags.device]
        command += ["--size", flags.size, "--epochs", flags.epochs, "--batch", BATCH, "--lr", RATE, "--seed", seed]
        out = subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout
    return float(re.findall(r"accuracy +([\d.]+)%", out)[-1])


def run_pytorch(flags: argparse.Namespace, seed: int) -> float:
    torch.manual_seed(seed)
    finish = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    augment = [transforms.RandomResizedCrop(flags.size, scale=(0.35, 1)), transforms.RandomHorizontalFlip()]
    centre = [transforms.Resize(flags.size * 8 // 7), transforms.CenterCrop(flags.size)]
    train = torchvision.datasets.ImageFolder(flags.data / "train", transforms.Compose(augment + finish))
    test = torchvision.datasets.ImageFolder(flags.data / "test", transforms.Compose(centre + finish))
    workers = min(8, len(os.sched_getaffinity(0)))
    loader = torch.utils.data.DataLoader(train, BATCH, shuffle=True, drop_last=True, num_workers=workers)

    net = torchvision.models.resnet18()
    net.load_state_dict(load_file(flags.weights))
    body = [p for name, p in net.named_parameters() if not name.startswith("fc.")]
    net.fc = torch.nn.Linear(512, len(train.classes))
    net.to(flags.device).eval()  # which freezes BN
    optimizer = torch.optim.AdamW([{"params": body}, {"params": net.fc.parameters(), "lr": 10 * RATE}], lr=RATE)
    steps = flags.epochs * len(loader)
    warmup = (steps + 9) // 10

    def factor(step: int) -> float:
        return (
            (step + 1) / warmup if step < warmup else (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        )

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    for _ in range(flags.epochs):
        for images, labels in loader:
            with torch.autocast(flags.device, torch.bfloat16, enabled=flags.device == "cuda"):
                loss = torch.nn.functional.cross_entropy(net(images.to(flags.device)), labels.to(flags.device))
            loss.backward()
            torch.nn.utils.clip_grad_norm_(net.parameters(), 5)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    with torch.no_grad():
        batches = torch.utils.data.DataLoader(test, BATCH, num_workers=workers)
        hits = sum(int((net(x.to(flags.device)).argmax(1).cpu() == y).sum()) for x, y in batches)
    return 100 * hits / len(test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path)
    parser.add_argument("data", type=Path, help="with train/ and test/, as from make-example-data.py cifar-classes")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", choices=["cpu", "cuda"])
    parser.add_argument("--weights", help="by default timm/resnet18.a1_in1k, from Hugging Face")
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    flags.weights = flags.weights or hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    means = []
    for name, run in (("Ballast", run_ballast), ("PyTorch", run_pytorch)):
        scores = [run(flags, seed) for seed in range(flags.seeds)]
        means.append(statistics.mean(scores))
        print(f"{name}: mean accuracy {means[-1]:.2f}% of", *(f"{score:.2f}" for score in scores), flush=True)
    sys.exit(0 if means[0] >= means[1] - 1 else 1)


if __name__ == "__main__":
    main()
