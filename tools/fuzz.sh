#!/usr/bin/env bash
# Fuzzes each parser under ASan and UBSan. Arguments go to libFuzzer; the default is ten minutes each.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

build_preset sanitize ballast-fuzz
cd "$root/build-sanitize"
(($# > 0)) || set -- -max_total_time=600
for target in $(bin/ballast-fuzz); do
  say "$target"
  mkdir -p "corpus/$target"
  bin/ballast-fuzz "$target" "corpus/$target" -verbosity=0 -timeout=30 -rss_limit_mb=4096 "$@"
done
