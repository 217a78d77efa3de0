#!/usr/bin/env bash
# Builds everything and runs the tests. Arguments go to ctest, such as -R layers.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

command -v curl >/dev/null || install_packages curl
build_ballast all
exec ctest --test-dir "$build" --output-on-failure --no-tests=error --parallel "$((($(nproc) + 3) / 4))" "$@"
