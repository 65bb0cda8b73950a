#!/usr/bin/env bash
# scripts/test-heavy.sh [PYTEST OPTION...]: the tests that need PyTorch, a browser, the large models or the
# applications of onnxruntime. With no option, also those of the NEON kernels and of the installed package.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

[[ -n ${TENSORSAN_BIN:-} ]] || build_program
build_package
install_packages chromium fonts-dejavu-core libgl1 libglib2.0-0  # OpenCV needs the last two.
if (($# == 0)); then
  scripts/test-neon.sh
  scripts/test-package.sh
  scripts/test-serving.sh -k "not soak"  # The soak runs below.
fi
use_python apps
export TF_ENABLE_ONEDNN_OPTS=1  # TensorFlow turns it on only for some CPUs, and has no NCHW without it.
exec "$PYTHON" -m pytest -q -m heavy "$@"
