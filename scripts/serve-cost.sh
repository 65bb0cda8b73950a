#!/usr/bin/env bash
# scripts/serve-cost.sh [OPTION...]: the CPU time of a request to `tensorsan serve`, beside a run in process and
# ONNX Runtime behind FastAPI.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

build_package
use_python serving
exec "$PYTHON" -m tools.serving "$@"
