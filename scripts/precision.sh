#!/usr/bin/env bash
# scripts/precision.sh [OPTION...]: size, error and speed of converted models, ours and the peers'. See --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

[[ -n ${TENSORSAN_BIN:-} ]] || build_program
use_python heavy
exec "$PYTHON" -m tools.precision "$@"
