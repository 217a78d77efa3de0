"""Times Ballast's loader beside torchvision's ImageFolder, on one core, with the same files and transforms."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torchvision
from bench import run_bench
from PIL import Image
from torchvision import transforms

TRANSFORMS = {
    "random crop": [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()],
    "centre crop": [transforms.Resize(256), transforms.CenterCrop(224)],
}


def write_pictures(folder: Path, suffix: str) -> Path:
    """Noise at several scales, of ImageNet's typical size, which compresses about as a photograph does."""
    rng = np.random.default_rng(0)
    (folder / "class").mkdir(parents=True)
    for index in range(256):
        layers = [Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)).resize((500, 375)) for n in (6, 40, 300)]
        mixed = sum(np.asarray(layer) * share for layer, share in zip(layers, (0.6, 0.25, 0.15), strict=True))
        Image.fromarray(np.uint8(mixed)).save(folder / "class" / f"{index}.{suffix}", quality=92)
    return folder


def torchvision_rate(folder: Path, name: str) -> float:
    finish = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    images = torchvision.datasets.ImageFolder(folder, transforms.Compose(TRANSFORMS[name] + finish))
    rates = []
    for _ in range(4):
        start = time.perf_counter()
        count = sum(len(labels) for _, labels in torch.utils.data.DataLoader(images, 64, shuffle=True))
        rates.append(count / (time.perf_counter() - start))
    return statistics.median(rates[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path)
    parser.add_argument("--data", type=Path, help="a folder of class folders; by default generated pictures")
    flags = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # children inherit it
    torch.set_num_threads(1)
    print(f"images per second on one core; torchvision {torchvision.__version__}, Pillow {Image.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        for folder in [flags.data] if flags.data else [write_pictures(Path(scratch, s), s) for s in ("jpg", "png")]:
            for row in run_bench(flags.programs, "loader", folder, "--device", "cpu")[1]:
                name, ours = row["transform"], float(row["images_per_second"])
                theirs = torchvision_rate(folder, name)
                print(f"{folder.name}, {name}: Ballast {ours:.0f}, torchvision {theirs:.0f}, {ours / theirs:.2f} times")


if __name__ == "__main__":
    main()
