"""The forms in which people save a model's weights. Run with a folder, it writes the tests' fixtures there."""

import argparse
import collections
import copy
import io
import json
import pickle
import struct
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from safetensors.torch import save_file, save_model

State = dict[str, torch.Tensor]
Writer = Callable[[Path], object]


def changed(state: State, change: Callable[[torch.Tensor], torch.Tensor]) -> State:
    return collections.OrderedDict((key, change(x)) for key, x in state.items())


def prefixed(prefix: str, state: State) -> State:
    return {prefix + key: x for key, x in state.items()}


def strided(x: torch.Tensor) -> torch.Tensor:
    """The same values with the axes reversed in memory, after an offset and with gaps."""
    if x.dim() == 0:
        return x
    back = tuple(reversed(range(x.dim())))
    wide = x.new_zeros(*x.shape[:0:-1], 2 * x.shape[0] + 1)
    return wide[..., 1::2].permute(back).copy_(x)


def in_one_storage(state: State) -> State:
    floats = {key: x for key, x in state.items() if x.is_floating_point()}
    parts = torch.cat([x.flatten() for x in floats.values()]).split([x.numel() for x in floats.values()])
    return state | {key: part.view(x.shape) for (key, x), part in zip(floats.items(), parts, strict=True)}


def surroundings(net: torch.nn.Module) -> dict[str, Any]:
    """What training scripts keep beside the weights."""
    twin = copy.deepcopy(net)
    for parameter in twin.parameters():
        parameter.grad = torch.ones_like(parameter)
    optimizer = torch.optim.SGD(twin.parameters(), 0.1, momentum=0.9)
    optimizer.step()
    loop: list[Any] = []
    loop.append(loop)
    return {
        "epoch": 90,
        "arch": "résnet",
        "lr": 0.25,
        "optimizer": optimizer.state_dict(),
        "args": argparse.Namespace(data=Path("images"), device=torch.device("cpu"), sizes={1, 2}, seed=2**80),
        "best": np.float64(0.76),
        "history": {"loss": np.arange(3.0), "names": np.array(["a", "b"])},
        "loss": torch.tensor(0.5),
        "sparse": torch.eye(2).to_sparse(),
        "loop": loop,
    }


def save_from_gpu(state: State, path: Path) -> None:
    with mock.patch("torch.serialization.location_tag", return_value="cuda:3"):
        torch.save(state, path)


def save_without_checksums(state: State, path: Path) -> None:
    torch.serialization.set_crc32_options(False)
    torch.save(state, path)
    torch.serialization.set_crc32_options(True)


def save_big_endian(state: State, path: Path) -> None:
    swapped = changed(state, lambda x: torch.from_numpy(x.numpy().byteswap()))
    with mock.patch("sys.byteorder", "big"):
        torch.save(swapped, path)


def save_zipped_again(state: State, path: Path) -> None:
    """Compressed, and with the pickle last."""
    first = io.BytesIO()
    torch.save(state, first)
    with zipfile.ZipFile(first) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as out:
        for name in reversed(source.namelist()):
            out.writestr(name.replace("archive", "données"), source.read(name))


def save_as_tar(state: State, path: Path) -> None:
    """The form of PyTorch 0.1, which torch.load() still reads. It had no counters."""
    floats = {key: torch.nn.Parameter(x) for key, x in state.items() if x.is_floating_point()}
    count = pickle.dumps(len(floats), 2)
    storages, tensors = [count], [count]
    for i, x in enumerate(floats.values()):
        storages += [pickle.dumps((2 * i, "cpu", torch.FloatStorage), 2), struct.pack("<q", x.numel())]
        storages.append(x.detach().numpy().tobytes())
        tensors.append(pickle.dumps((2 * i + 1, 2 * i, torch.FloatTensor), 2))
        tensors.append(struct.pack(f"<{2 * x.dim() + 2}q", x.dim(), *x.shape, *x.stride(), 0))
    keys = {x.data_ptr(): str(2 * i + 1) for i, x in enumerate(floats.values())}

    class Pickler(pickle.Pickler):
        def persistent_id(self, x: Any) -> str | None:
            return keys[x.data_ptr()] if type(x) is torch.Tensor else None

        def reducer_override(self, x: Any) -> Any:
            if type(x) is collections.OrderedDict:
                return type(x), ([list(pair) for pair in x.items()],)
            return (type(x), (x.data,)) if type(x) is torch.nn.Parameter else NotImplemented

    main = io.BytesIO()
    Pickler(main, 2).dump(collections.OrderedDict(floats))
    members = {"pickle": [main.getvalue()], "tensors": tensors, "storages": [*storages, pickle.dumps([], 2)]}
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as tar:
        for name, pieces in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = sum(map(len, pieces))
            tar.addfile(entry, io.BytesIO(b"".join(pieces)))
    assert all(torch.equal(x, floats[key]) for key, x in torch.load(path, weights_only=False).items())


def save_shards(state: State, path: Path) -> None:
    path.mkdir()
    names = {key: f"model-{i % 2 + 1}-of-2.safetensors" for i, key in enumerate(state)}
    for name in set(names.values()):
        save_file({key: x for key, x in state.items() if names[key] == name}, path / name)
    index = {"metadata": {"total_size": sum(x.nbytes for x in state.values())}, "weight_map": names}
    (path / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))


def forms(net: torch.nn.Module) -> Iterator[tuple[str, Writer]]:
    """Each file holds the weights of `net`. In ema.pth they are the entry model_ema, beside others."""
    state = net.state_dict()
    arrays = {key: x.numpy() for key, x in state.items()}
    extras = surroundings(net)
    nested = {"model": state, **extras}

    def saved(value: Any, **options: Any) -> Writer:
        return lambda path: torch.save(value, path, **options)

    old = {"_use_new_zipfile_serialization": False}
    yield "plain.pth", saved(state)
    for protocol in range(6):
        yield f"protocol-{protocol}.pth", saved(nested, pickle_protocol=protocol)
        yield f"old-protocol-{protocol}.pth", saved(nested, pickle_protocol=protocol, **old)
    yield "tar.pth", lambda path: save_as_tar(state, path)
    yield "gpu.pth", lambda path: save_from_gpu(state, path)
    yield "no-checksums.pth", lambda path: save_without_checksums(state, path)
    yield "big-endian.pth", lambda path: save_big_endian(state, path)
    yield "zipped-again.pth", lambda path: save_zipped_again(in_one_storage(state), path)
    yield "channels-last.pth", saved(copy.deepcopy(net).to(memory_format=torch.channels_last).state_dict())
    yield "strided.pth", saved(changed(state, strided))
    yield "one-storage.pth", saved(in_one_storage(state))
    yield "old-one-storage.pth", saved(in_one_storage(state), **old)
    yield "float64.pth", saved(copy.deepcopy(net).double().state_dict())
    yield "parameters.pth", saved(net.state_dict(keep_vars=True))
    yield "data-parallel.pth", saved({"state_dict": torch.nn.DataParallel(net).state_dict(), "epoch": 1})
    yield "compiled.pth", saved(prefixed("_orig_mod.module.", state))
    lightning = {
        "pytorch-lightning_version": "2.4.0",
        "state_dict": prefixed("model.", state),
        "callbacks": {"ModelCheckpoint{'monitor': 'loss'}": {"best_model_score": torch.tensor(0.5)}},
        "optimizer_states": [extras["optimizer"]],
        "hyper_parameters": extras["args"],
    }
    yield "lightning.ckpt", saved(lightning)
    averaged = torch.optim.swa_utils.AveragedModel(net).state_dict()
    yield "ema.pth", saved({"model": changed(state, torch.zeros_like), "model_ema": averaged})
    yield "whole-model.pth", saved(net)
    yield "old-whole-model.pth", saved({"net": torch.nn.DataParallel(net)}, **old)
    if hasattr(torch.jit, "script"):
        yield "torchscript.pt", lambda path: torch.jit.script(net).save(path)
    else:
        print(f"skip torchscript.pt: PyTorch {torch.__version__} cannot write one")
    yield "arrays.pkl", lambda path: path.write_bytes(pickle.dumps({"model": arrays}, 5))
    yield "arrays.npz", lambda path: np.savez(path, **arrays)
    turned = {key: x.astype(x.dtype.newbyteorder(">"), order="F") for key, x in arrays.items()}
    yield "fortran-big-endian.npz", lambda path: np.savez_compressed(path, **turned)
    yield "fortran-big-endian.pth", saved(turned)
    yield "prefixed.safetensors", lambda path: save_file(prefixed("model.", state), path)
    yield "shards", lambda path: save_shards(state, path)


def every_type() -> State:
    """Each holds 0, 1, 2 and then its least and greatest value."""
    names = "int8 int16 int32 int64 uint8 uint16 uint32 float16 bfloat16 float32 float64"
    names += " float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz"
    state = {"bool": torch.tensor([False, True])}
    for name in names.split():
        dtype = getattr(torch, name)
        limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
        state[name] = torch.tensor([0, 1, 2, limits.min, limits.max], dtype=dtype)
    return state


def write_fixtures(folder: Path) -> None:
    torch.manual_seed(0)
    nn = torch.nn
    net = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(3, 2))
    net(torch.randn(4, 2, 2, 2))
    (folder / "forms").mkdir(parents=True)
    save_file(net.state_dict(), folder / "reference.safetensors")
    for name, write in forms(net):
        with mock.patch("torch.serialization.get_source_lines_and_file", return_value=([], 0, "")):
            write(folder / "forms" / name)
    with zipfile.ZipFile(script := folder / "forms/torchscript.pt") as source:
        kept = {name: source.read(name) for name in source.namelist() if "/code/" not in name}
    with zipfile.ZipFile(script, "w") as out:  # without PyTorch's source code
        for name, contents in kept.items():
            out.writestr(name, contents)

    odd = {"complex": torch.ones(2, dtype=torch.complex64), "weight": torch.full((1, 2), 3.0)}
    save_file(every_type() | odd, folder / "types.safetensors")
    torch.save(every_type() | odd, folder / "types.pth")
    tied = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    tied[0].weight = tied[1].weight = nn.Parameter(torch.tensor([[1.0, 2], [3, 4]]))
    save_model(tied, str(folder / "tied.safetensors"))
    torch.save(tied.state_dict(), folder / "tied.pth")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
