#!/usr/bin/env bash
# scripts/test-heavy.sh [PYTEST OPTION...]: the tests that need PyTorch, a browser or the large models.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

[[ -n ${TENSORSAN_BIN:-} ]] || build_program
install_packages chromium fonts-dejavu-core
use_python heavy
exec "$PYTHON" -m pytest -q -m heavy "$@"
