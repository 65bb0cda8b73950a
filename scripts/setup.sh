#!/usr/bin/env bash
# Installs what is missing. The other scripts source this file for its functions.
#
#   scripts/setup.sh [build]   the Debian packages that build tensorsan
#   scripts/setup.sh test      also the test libraries, the linters, libFuzzer and the light Python environment
#   scripts/setup.sh heavy     also the heavy Python environment (PyTorch, OpenVINO: several GB)
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=$(realpath -m "${TENSORSAN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tensorsan}")
export TENSORSAN_CACHE=$CACHE
export HF_HUB_DISABLE_TELEMETRY=1 ORT_DISABLE_TELEMETRY=1
cd "$ROOT"

BUILD_PACKAGES=(g++ cmake ninja-build ccache pkg-config libhwy-dev libprotozero-dev libcli11-dev libfmt-dev
  nlohmann-json3-dev libzip-dev libboost-dev)
TEST_PACKAGES=(libgtest-dev libgmock-dev libbenchmark-dev clang-tidy-22 clang-format-19 python3-dev python3-venv git)
FUZZ_PACKAGES=(clang-19 libclang-rt-19-dev llvm-19) # The last names the frames of a report.

step() { printf '\n== %s (at %d s)\n' "$*" "$SECONDS" >&2; }

fail() {
  printf 'error: %s\n  help: %s\n' "$1" "$2" >&2
  exit 1
}

install_packages() {
  if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
    echo "note: this is not Debian, so nothing is installed. You need the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null ||
      fail "packages are missing, and there is no sudo" "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  step "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# use_python light|heavy|apps|serving: brings that environment up to date with its pins, and sets PYTHON.
use_python() {
  local folder=$CACHE/venv pins=(requirements/light.txt) system=/usr/bin/python3
  if [[ $1 == heavy ]]; then
    folder=$CACHE/venv-heavy
    pins+=(requirements/heavy.txt)
  elif [[ $1 == apps ]]; then
    use_python heavy
    folder=$CACHE/venv-apps
    pins+=(requirements/heavy.txt requirements/apps.txt)
  elif [[ $1 == serving ]]; then
    use_python light
    folder=$CACHE/venv-serving
    pins+=(requirements/serving.txt)
  fi
  PYTHON=$folder/bin/python
  if [[ -x $PYTHON ]] && cat "${pins[@]}" | cmp -s - "$folder/pins.txt"; then return; fi
  install_packages python3-venv
  step "Installing the $1 Python environment in $folder"
  [[ -x $system ]] || system=python3
  "$system" -m venv "$folder"
  if [[ $1 == apps ]]; then  # It borrows the heavy packages, to save a second PyTorch.
    local packages=("$folder"/lib/python*/site-packages)
    echo "$CACHE"/venv-heavy/lib/python*/site-packages >"${packages[0]}/heavy.pth"
  elif [[ $1 == serving ]]; then
    local packages=("$folder"/lib/python*/site-packages)
    echo "$CACHE"/venv/lib/python*/site-packages >"${packages[0]}/light.pth"
  fi
  "$PYTHON" -m pip install --quiet --disable-pip-version-check -r "${pins[-1]}" >&2
  cat "${pins[@]}" >"$folder/pins.txt"
}

# Builds build/bin/tensorsan and the shared library. A build folder that is already configured keeps its options.
build_program() {
  install_packages "${BUILD_PACKAGES[@]}"
  step "Building tensorsan"
  [[ -f build/build.ninja ]] || cmake --preset release -DTENSORSAN_TESTS=OFF >&2
  cmake --build build --target tensorsan tensorsan_shared >&2
}

# Builds the Python package in build/python, for the light environment's interpreter, and sets PYTHON.
build_package() {
  build_program
  install_packages python3-dev
  use_python light
  step "Building the Python package"
  cmake -B build -DTENSORSAN_PYTHON=ON -DPython_EXECUTABLE="$PYTHON" >&2
  cmake --build build --target tensorsan_python >&2
}

# run_example PROGRAM: runs the healthy input, and fails unless the fault in the other one is found.
run_example() {
  local example=examples/text_classifier status=0
  step "A healthy batch: tensorsan run $example/model.onnx -i $example/healthy.json"
  "$1" run "$example/model.onnx" -i "$example/healthy.json"
  step "A batch with an empty text: tensorsan check $example/model.onnx -i $example/empty_text.json"
  "$1" check "$example/model.onnx" -i "$example/empty_text.json" || status=$?
  ((status == 1)) || fail "check exited with $status, not with 1 for the example's NaN" "run scripts/test.sh"
}

if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
  case ${1:-build} in
    build) install_packages "${BUILD_PACKAGES[@]}" ;;
    test | heavy)
      install_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}" "${FUZZ_PACKAGES[@]}"
      use_python light
      [[ $1 == test ]] || use_python heavy
      ;;
    *) fail "there is no set-up called '$1'" "choose build, test or heavy" ;;
  esac
fi
