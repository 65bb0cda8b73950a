#!/usr/bin/env bash
# scripts/devices.sh [OPTION...]: times two one-core devices beside two one-thread processes. See --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

[[ -n ${TENSORSAN_BIN:-} ]] || build_program
use_python light
exec "$PYTHON" -m tools.benchmark.devices "$@"
