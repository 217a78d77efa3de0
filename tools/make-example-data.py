#!/usr/bin/env python3
"""Writes Fashion-MNIST or CIFAR-10 as folders of PNG files, OUT/train and OUT/test, to try the examples on."""

import argparse
import gzip
import random
import struct
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

FASHION = ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]
CIFAR = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
GREY, RGB, PALETTE = 0, 2, 3
IGNORE = 255


def write_png(path: Path, side: int, colour: int, pixels: bytes | bytearray) -> None:
    def chunk(name: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    width = len(pixels) // side
    rows = b"".join(b"\0" + pixels[start : start + width] for start in range(0, len(pixels), width))
    chunks = chunk(b"IHDR", struct.pack(">2I5B", side, side, 8, colour, 0, 0, 0))
    if colour == PALETTE:
        chunks += chunk(b"PLTE", bytes(index * step % 256 for index in range(256) for step in (97, 57, 151)))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""))


def fashion(folder: Path, split: str) -> Iterator[tuple[int, bytes]]:
    def read(kind: str) -> bytes:
        path = folder / f"{'train' if split == 'train' else 't10k'}-{kind}-ubyte"
        return path.read_bytes() if path.exists() else gzip.decompress(path.with_suffix(".gz").read_bytes())

    images = read("images-idx3")[16:]
    for index, label in enumerate(read("labels-idx1")[8:]):
        yield label, images[784 * index : 784 * (index + 1)]


def cifar(folder: Path, split: str) -> Iterator[tuple[int, bytes]]:
    for name in [f"data_batch_{number}" for number in range(1, 6)] if split == "train" else ["test_batch"]:
        records = (folder / f"{name}.bin").read_bytes()
        for start in range(0, len(records), 3073):
            pixels = bytearray(3072)
            for channel in range(3):
                pixels[channel::3] = records[start + 1 + 1024 * channel : start + 1025 + 1024 * channel]
            yield records[start], bytes(pixels)


def scene(garments: list[tuple[int, bytes]], rng: random.Random) -> tuple[bytearray, bytearray]:
    """Garments scattered on 48 x 48 pixels of noise. The background is label 0, and faint edges are ignored."""
    image, mask = bytearray(rng.randrange(30) for _ in range(48 * 48)), bytearray(48 * 48)
    for label, pixels in garments:
        corner = 48 * rng.randrange(21) + rng.randrange(21)
        for index, value in enumerate(pixels):
            if value > 0:
                at = corner + 48 * (index // 28) + index % 28
                image[at], mask[at] = value, label + 1 if value > 40 else IGNORE
    return image, mask


def write_split(kind: str, source: Path, out: Path, count: int) -> None:
    samples = (cifar if kind == "cifar-classes" else fashion)(source, out.name)
    rng = random.Random(out.name)
    for index in range(count):
        name = f"{index:05}.png"
        if kind == "fashion-masks":
            image, mask = scene([next(samples), next(samples)], rng)
            write_png(out / "images" / name, 48, GREY, image)
            write_png(out / "masks" / name, 48, PALETTE, mask)
        else:
            label, pixels = next(samples)
            classes, side, colour = (CIFAR, 32, RGB) if kind == "cifar-classes" else (FASHION, 28, GREY)
            write_png(out / classes[label] / name, side, colour, pixels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["fashion-classes", "fashion-masks", "cifar-classes"])
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--train", type=int, default=5000, help="images to train on")
    parser.add_argument("--test", type=int, default=2000, help="images to test on")
    flags = parser.parse_args()
    try:
        write_split(flags.kind, flags.data, flags.out / "train", flags.train)
        write_split(flags.kind, flags.data, flags.out / "test", flags.test)
    except (OSError, StopIteration) as error:
        sys.exit(f"{parser.prog}: {str(error) or f'{flags.data} has too few images'}")


if __name__ == "__main__":
    main()
