#!/usr/bin/env bash
# Builds ballast-cifar, finds or fetches its data, and trains. Flags go to ballast-cifar, except:
#   --offline   do not download; without a cached CIFAR-10, train on Fashion-MNIST
# BALLAST_CIFAR_URL and BALLAST_CIFAR_MD5 name another archive, and BALLAST_FASHION_MNIST another folder.
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

url=${BALLAST_CIFAR_URL:-https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz}
md5=${BALLAST_CIFAR_MD5:-c32a1d4ab5d03f1284b67883e8d87530}
cifar=$cache/cifar-10-batches-bin
fashion=${BALLAST_FASHION_MNIST:-/usr/share/datasets/fashion-mnist}

# The folder appears whole or not at all. Returns non-zero, having said why, if it does not.
download() (
  command -v curl >/dev/null || install_packages curl
  mkdir -p "$cache" && draft=$(mktemp -d "$cache/download.XXXXXX") || exit
  trap 'rm -rf "$draft"' EXIT
  say "downloading CIFAR-10 from $url"
  meter=(--silent --show-error)
  [[ ! -t 2 ]] || meter=(--progress-bar)
  curl "${meter[@]}" --fail --location --connect-timeout 20 --speed-limit 1000 --speed-time 60 \
    --output "$draft/archive" "$url" || exit
  sum=$(md5sum <"$draft/archive")
  [[ ${sum%% *} == "$md5" ]] || die "the archive is damaged or another one: expected MD5 $md5, got ${sum%% *}"
  tar -xzf "$draft/archive" -C "$draft" cifar-10-batches-bin && mv -T "$draft/cifar-10-batches-bin" "$cifar"
)

flags=()
offline=false
source=cifar10
previous=
for flag in "$@"; do
  case $previous=$flag in
    *=--offline) offline=true && continue ;;
    *=--data | *=--data=* | --dataset=cifar100 | *=--dataset=cifar100 | *=--help | *=-h | *=--version) source=given ;;
    --dataset=fashion-mnist | *=--dataset=fashion-mnist) [[ $source == given ]] || source=fashion ;;
  esac
  flags+=("$flag")
  previous=$flag
done

build_ballast ballast-cifar
program=$build/bin/ballast-cifar
[[ $source != given ]] || exec "$program" "${flags[@]}"
"$program" --check-flags "${flags[@]}" # before a long download

if [[ $source == cifar10 ]]; then
  if [[ -d $cifar ]] || { ! $offline && download; }; then
    exec "$program" --data "$cifar" "${flags[@]}"
  fi
  $offline && reason="is not cached, and --offline forbids a download" || reason="could not be downloaded"
  say "CIFAR-10 $reason. Training the same network on Fashion-MNIST instead."
fi
[[ -d $fashion || -n ${BALLAST_FASHION_MNIST:-} ]] || install_packages dataset-fashion-mnist
exec "$program" "${flags[@]}" --dataset fashion-mnist --data "$fashion"
