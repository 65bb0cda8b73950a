#!/usr/bin/env bash
# Everything that CI checks: tests, lint, the tests again under ASan and UBSan, and the installed program.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

# test_preset PRESET FOLDER MARKERS
test_preset() {
  step "Building $1"
  cmake --preset "$1" -DTENSORSAN_TESTS=ON -DTENSORSAN_WERROR=ON
  cmake --build "$2"
  step "C++ tests, $1"
  ctest --preset "$1" --no-tests=error --output-on-failure
  step "Python tests, $1"
  TENSORSAN_BIN=$2/bin/tensorsan "$PYTHON" -m pytest -q -m "$3"
}

install_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
use_python light

test_preset release build "not heavy"

step "Lint"
"$PYTHON" tools/lint.py

test_preset asan build-asan "not heavy and not zoo"

step "Installing into a temporary prefix"
prefix=$(mktemp -d)
trap 'rm -rf "$prefix"' EXIT
cmake --install build --prefix "$prefix"
run_example "$prefix/bin/tensorsan"

step "All tests passed"
