#!/usr/bin/env bash
# scripts/benchmark.sh [OPTION...]: times tensorsan, ONNX Runtime and OpenVINO. See --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

[[ -n ${TENSORSAN_BIN:-} ]] || build_program
use_python heavy
exec "$PYTHON" -m tools.benchmark "$@"
