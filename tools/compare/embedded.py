"""Calls Ballast within this process. Its static library cannot be loaded, so a program that has it loads Python."""

import argparse
import ctypes
import os
import sys
import sysconfig
from pathlib import Path
from typing import Any

import torch

PROCESS = ctypes.PyDLL(None)


class Refusal(Exception):
    """A ballast::Error."""


def enter(description: str | None) -> None:
    """Starts this script again inside ballast-compare-interop, unless it runs there."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("programs", type=Path)
    program = parser.parse_args().programs / "ballast-compare-interop"
    torch.manual_seed(0)
    if hasattr(PROCESS, "compare_take"):
        return
    library = Path(sysconfig.get_config_var("LIBDIR"), f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0")
    if not library.exists():
        sys.exit(f"expected Python's shared library at {library}; on Debian, install libpython3-dev")
    # A Python from conda finds its own libraries through its executable, which the program replaces.
    # The process can hold only one NCCL, and PyTorch fails with one that is older than its own.
    nccl = Path(torch.__file__).parents[1] / "nvidia/nccl/lib"
    folders = os.pathsep.join(filter(None, [str(library.parent), str(nccl), os.environ.get("LD_LIBRARY_PATH")]))
    os.execve(program, [program, library, sys.executable, "-B", *sys.argv], os.environ | {"LD_LIBRARY_PATH": folders})


def call(name: str, *arguments: Any) -> None:
    """Calls compare_NAME of interop.cpp."""
    function = getattr(PROCESS, f"compare_{name}")
    function.restype = ctypes.c_char_p
    types: dict[type, Any] = {int: ctypes.c_int64, float: ctypes.c_double, str: str.encode}
    if message := function(*(types.get(type(value), lambda same: same)(value) for value in arguments)):
        raise Refusal(message.decode(errors="replace"))


def push(x: torch.Tensor) -> None:
    """Hands `x` to Ballast. A capsule's new name tells it that its tensor has been taken."""
    capsule = ctypes.py_object(x.__dlpack__())
    PROCESS.PyCapsule_GetPointer.restype = ctypes.c_void_p
    call("take", ctypes.c_void_p(PROCESS.PyCapsule_GetPointer(capsule, b"dltensor")))
    PROCESS.PyCapsule_SetName(capsule, b"used_dltensor")


def peek() -> torch.Tensor:
    """Ballast's latest tensor, as PyTorch's."""
    managed = ctypes.c_void_p()
    call("lend", ctypes.byref(managed))
    PROCESS.PyCapsule_New.restype = ctypes.py_object
    return torch.from_dlpack(PROCESS.PyCapsule_New(managed, b"dltensor", None))


def pop() -> torch.Tensor:
    result = peek()
    call("drop")
    return result


def report(failures: list[str]) -> None:
    sys.exit("\n".join(f"MISMATCH: {failure}" for failure in failures) or 0)
