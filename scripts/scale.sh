#!/usr/bin/env bash
# scripts/scale.sh [OPTION...]: measures how time and memory grow with the size of a model. See --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

[[ -n ${TENSORSAN_BIN:-} ]] || build_program
use_python light
exec "$PYTHON" -m tools.benchmark.scale "$@"
