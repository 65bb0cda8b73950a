#!/usr/bin/env bash
# scripts/call-cost.sh [OPTION...]: times a Python call on a model of one node, beside ONNX Runtime's.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

build_package
exec "$PYTHON" -m tools.benchmark.call_cost "$@"
