# shellcheck shell=bash
# What the scripts in this folder share. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${BALLAST_BUILD_DIR:-$root/build}
cache=${BALLAST_CACHE_DIR:-${XDG_CACHE_HOME:-${HOME:-$build}/.cache}/ballast}

export NINJA_STATUS=${NINJA_STATUS:-'[%f of %t, %es] '}

say() { printf '%s: %s\n' "$(basename "$0")" "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# Installs those of the named Debian packages that are missing. "a|b" is met by either, and installs a.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "this is not Debian or Ubuntu, so make sure yourself that you have: $*"
    return
  fi
  local wanted missing=()
  for wanted in "$@"; do
    # shellcheck disable=SC2086  # one word per alternative
    [[ $(dpkg-query -W -f '${db:Status-Abbrev}' ${wanted//|/ } 2>/dev/null) == *ii* ]] || missing+=("${wanted%%|*}")
  done
  ((${#missing[@]} > 0)) || return 0
  say "installing missing packages: ${missing[*]}"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "that needs root; as root, run: apt-get install ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  "${apt[@]}" update >&2 || say "could not refresh the package lists; trying those at hand"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 || die "could not install: ${missing[*]}"
}

install_dependencies() {
  local packages=(g++ pkg-config ca-certificates libspdlog-dev nlohmann-json3-dev libcli11-dev doctest-dev zlib1g-dev
    libjpeg-dev libpng-dev libdnnl-dev 'libopenblas-openmp-dev|libopenblas-pthread-dev' libopenmpi-dev openmpi-bin
    libarchive-dev libprotobuf-dev libonnx-dev libdlpack-dev libwebp-dev libtiff-dev)
  command -v cmake >/dev/null || packages+=(cmake)
  command -v ninja >/dev/null || packages+=(ninja-build)
  command -v python3 >/dev/null || packages+=(python3)
  install_packages "${packages[@]}"
}

# A CUDA Toolkit 13 that was put together from parts may lack nvJPEG. NVIDIA's own package then goes into the cache, and
# CMake is told of it. The build works without it, so a failure is only reported.
install_nvjpeg() {
  local nvcc folder=$cache/nvjpeg
  nvcc=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v nvcc) || return 0
  [[ $("$nvcc" --version) == *"release 13."* ]] || return 0
  ! "$nvcc" -E -x c++ -include nvjpeg.h /dev/null >/dev/null 2>&1 || return 0
  if [[ ! -f $folder/nvidia/cu13/include/nvjpeg.h ]]; then
    say "the CUDA Toolkit lacks nvJPEG; installing nvidia-nvjpeg into $folder"
    python3 -m pip install --quiet --no-deps --upgrade --target "$folder" nvidia-nvjpeg==13.0.1.86 >&2 ||
      say "could not install it, so the CPU will decode all pictures"
  fi
  export CMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH:+$CMAKE_PREFIX_PATH:}$folder/nvidia/cu13
}

# Builds the given targets of the preset "sanitize" or "threads", in build-PRESET.
build_preset() {
  install_dependencies
  install_packages clang-14 libclang-rt-14-dev libomp-14-dev llvm-14
  cmake -S "$root" --preset "$1" >&2
  cmake --build "$root/build-$1" --parallel "$(nproc)" --target "${@:2}" >&2
}

# Configures the build folder if it is new, and builds the given targets.
build_ballast() {
  install_dependencies
  if [[ ! -f $build/build.ninja && ! -f $build/Makefile ]]; then
    install_nvjpeg
    # shellcheck disable=SC2086  # a list of flags
    cmake -S "$root" -B "$build" -G Ninja ${BALLAST_CMAKE_FLAGS:-} >&2
  fi
  say "building $*; the first time takes some minutes"
  cmake --build "$build" --parallel "$(nproc)" --target "$@" >&2
}

# Prints the path of a Python that can import the given packages: $BALLAST_PYTHON, python3, or one set up in the cache.
python_with() {
  local modules python own=$cache/python/bin/python
  modules=$(IFS=, && echo "$*")
  for python in "${BALLAST_PYTHON:-python3}" "$own"; do
    if "$python" -c "import $modules" 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  [[ -z ${BALLAST_PYTHON:-} ]] || die "BALLAST_PYTHON ($BALLAST_PYTHON) cannot import $modules"
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  say "installing $* into $cache/python"
  { python3 -m venv "$cache/python" && "$own" -m pip install --quiet "$@"; } >&2 || die "could not install: $*"
  echo "$own"
}
