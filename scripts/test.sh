#!/usr/bin/env bash
# Everything that CI checks: tests, lint, the tests again under ASan and UBSan, the threads under TSan, a short
# run of the fuzz targets, and the installed program and library.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

work=$(mktemp -d)
declare -A python_tests=() # The process of each preset.
trap '((${#python_tests[@]} == 0)) || kill "${python_tests[@]}" 2>/dev/null || true; rm -rf "$work"' EXIT

# test_preset PRESET FOLDER [CMAKE OPTION...]
test_preset() {
  step "Building $1"
  cmake --preset "$1" -DTENSORSAN_TESTS=ON -DTENSORSAN_WERROR=ON "${@:3}"
  cmake --build --preset "$1"
  step "C++ tests, $1"
  ctest --preset "$1" --no-tests=error --output-on-failure --parallel 2
  scripts/test-library.sh "$2"
}

# start_python_tests PRESET FOLDER MARKERS [PYTEST OPTION...]: the next steps go on beside them.
start_python_tests() {
  step "Starting the Python tests, $1"
  # The shell would have them ignore SIGINT, which some of them send.
  env --default-signal=INT TENSORSAN_BIN="$2/bin/tensorsan" "$PYTHON" -m pytest -q -m "$3" "${@:4}" \
    >"$work/$1.log" 2>&1 &
  python_tests[$1]=$!
}

finish_python_tests() {
  local status=0
  wait "${python_tests[$1]}" || status=$?
  unset "python_tests[$1]"
  step "Python tests, $1"
  cat "$work/$1.log"
  return "$status"
}

install_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}" "${FUZZ_PACKAGES[@]}"
use_python light

test_preset release build -DTENSORSAN_PYTHON=ON -DPython_EXECUTABLE="$PYTHON"
start_python_tests release build "not heavy"

step "Lint"
"$PYTHON" tools/lint.py

test_preset asan build-asan
start_python_tests asan build-asan "not heavy and not zoo and not package" -n 2 --dist loadfile

test_preset tsan build-tsan

step "A short run of each fuzz target"
scripts/fuzz.sh

finish_python_tests release
finish_python_tests asan

step "Installing into a temporary prefix"
cmake --install build --prefix "$work/prefix"
run_example "$work/prefix/bin/tensorsan"

step "All tests passed"
