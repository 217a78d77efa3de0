#!/usr/bin/env bash
# Sets up PyTorch, and compares Ballast with it. It exits non-zero on a mismatch.
#   compare-pytorch.sh [ops] [--device auto|cpu|cuda] [--cases N] [--seed N]
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

[[ ${1:-} != ops ]] || shift
build_ballast ballast-op
python=$(python_with torch numpy safetensors)
exec "$python" -B "$root/tools/compare/ops.py" "$build/bin/ballast-op" "$@"
