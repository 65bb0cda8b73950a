#!/usr/bin/env bash
# scripts/fuzz.sh [SECONDS] [TARGET...]: fuzzes the parsers, each target for that long, and keeps what it learns.
# Without SECONDS it makes a short run from the seeds alone.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

SHORT_RUN_INPUTS=10000

seconds=
if [[ ${1:-} =~ ^[1-9][0-9]*$ ]]; then
  seconds=$1
  shift
fi
known=$(basename -s .cc tests/fuzz/*.cc | xargs)
read -ra targets <<<"${*:-$known}"
for target in "${targets[@]}"; do
  [[ -f tests/fuzz/$target.cc ]] || fail "there is no fuzz target '$target'" "choose from: $known"
done

install_packages "${BUILD_PACKAGES[@]}" "${FUZZ_PACKAGES[@]}"
use_python light
step "Building the fuzz targets"
cmake --preset fuzz >&2
cmake --build build-fuzz --target "${targets[@]/#/fuzz_}" >&2
"$PYTHON" -m tools.fuzz_seeds build-fuzz/seeds "${targets[@]}"

# A target that crashes leaves its scratch folder behind.
TMPDIR=$(mktemp -d)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
mkdir -p build-fuzz/faults build-fuzz/logs

for target in "${targets[@]}"; do
  step "Fuzzing $target"
  log=build-fuzz/logs/$target.log
  options=(-seed_inputs="@build-fuzz/seeds/$target.list" -artifact_prefix="build-fuzz/faults/$target-"
    -max_len=16384 -timeout=30 -print_funcs=0 -print_final_stats=1)
  if [[ $seconds ]]; then
    mkdir -p "build-fuzz/corpus/$target"
    options+=(-max_total_time="$seconds" "build-fuzz/corpus/$target")
  else
    options+=(-seed=1 -runs="$SHORT_RUN_INPUTS")
  fi
  if ! "build-fuzz/bin/fuzz_$target" "${options[@]}" 2>"$log"; then
    grep -av '^#[0-9]\|failed to allocate' "$log" | tail -n 120 >&2
    fail "fuzzing $target found a fault" "build-fuzz/bin/fuzz_$target FILE repeats it, with the file named above"
  fi
  grep -aE '^#[0-9]+\s+DONE|^Done' "$log"
done
