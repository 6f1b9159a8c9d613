# Sourced by the scripts beside it and by .ci/run. Leaves the shell in the repository's root.
# shellcheck shell=bash
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

packages=(g++ cmake ninja-build ccache libfmt-dev libeigen3-dev nlohmann-json3-dev libzip-dev
  libdeflate-dev libcli11-dev libhwy-dev libgtest-dev libgmock-dev libbenchmark-dev libdlpack-dev libonnx-dev libprotobuf-dev git)
clang_packages=(clang-19 libclang-rt-19-dev llvm-19)

# Installs those of the named Debian packages that are missing. On other systems it can only name them.
install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "weft needs these Debian packages, or your system's equivalents: $*" >&2
    return
  fi
  local missing=() as_root=() package
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "As root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

jobs=$(getconf _NPROCESSORS_ONLN)

# build PRESET [ARGUMENT...] configures, and passes the arguments to `cmake --build`.
build() {
  cmake --preset "$1" --log-level WARNING "-DWEFT_WARNINGS_AS_ERRORS=${WEFT_WARNINGS_AS_ERRORS:-OFF}" >/dev/null
  cmake --build --preset "$1" --parallel "$jobs" "${@:2}"
}
