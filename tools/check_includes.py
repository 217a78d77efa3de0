"""Checks which folders include which, and that public headers need nothing private or foreign."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PRIVATE_FOLDERS = {"detail", "backend", "kernels", "cpu"}
OPT_IN_HEADER = "cuda/stream.h"
MAY_INCLUDE = {"core": {"core"}, "cuda": {"core", "cuda"}, "autograd": {"core", "autograd"}}
MAY_INCLUDE["layers"] = {"layers", *MAY_INCLUDE["autograd"]}
CORE_TOPICS = ("core/cpu/", "core/io/", "core/data/", "core/dist/")


def is_public(path: str) -> bool:
    parts = path.split("/")
    if path in ("ballast.h", OPT_IN_HEADER):
        return True
    return path.endswith(".h") and parts[0] in ("core", "autograd", "layers") and not PRIVATE_FOLDERS & set(parts)


def complaint(path: str, header: str, quoted: bool) -> str | None:
    folder = path.split("/")[0]
    if quoted:
        in_program = folder in ("examples", "tools") and not header.startswith("../../")
        return None if in_program else "library headers are included as <ballast/...>"
    if not header.startswith("ballast/"):
        foreign = "." in header or "/" in header
        return (
            "a public header needs only the standard library"
            if foreign and is_public(path) and path != OPT_IN_HEADER
            else None
        )
    target = header.removeprefix("ballast/")
    if (folder in ("examples", "tools") or is_public(path)) and not is_public(target):
        return "that header is private"
    if folder in MAY_INCLUDE and target.split("/")[0] not in MAY_INCLUDE[folder]:
        return f"{folder} may include only {', '.join(sorted(MAY_INCLUDE[folder]))}"
    if target.startswith("core/cpu/") and not path.startswith("core/cpu/"):
        return "the CPU backend is reached through core/backend"
    if re.match(r"core/(detail/)?[^/]+$", path) and target.startswith(CORE_TOPICS):
        return "the base of core does not include its topics"
    return None


def complaints(root: Path) -> Iterator[str]:
    umbrella = (root / "ballast.h").read_text()
    for folder in (*MAY_INCLUDE, "examples", "tools"):
        for file in sorted((root / folder).rglob("*")):
            if file.suffix not in (".h", ".cpp", ".cu", ".cuh"):
                continue
            path = file.relative_to(root).as_posix()
            if is_public(path) and path != OPT_IN_HEADER and f"<ballast/{path}>" not in umbrella:
                yield f"ballast.h: {path} is public, but not included"
            for opening, header in re.findall(r'^#include ([<"])(.*?)[>"]', file.read_text(), re.MULTILINE):
                if reason := complaint(path, header, opening == '"'):
                    yield f"{path}: {header}: {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(complaints(Path(__file__).resolve().parent.parent)) or 0)
