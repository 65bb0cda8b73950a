#!/usr/bin/env bash
# scripts/test-heavy.sh [PYTEST OPTION...]: the tests that need PyTorch or the large models.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

[[ -n ${TENSORSAN_BIN:-} ]] || build_program
use_python heavy
exec "$PYTHON" -m pytest -q -m heavy "$@"
