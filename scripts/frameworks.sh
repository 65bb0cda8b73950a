#!/usr/bin/env bash
# scripts/frameworks.sh [OPTION...]: times tensorsan against LiteRT and TensorFlow. See --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

build_package
use_python apps
TF_CPP_MIN_LOG_LEVEL=3 exec "$PYTHON" -m tools.frameworks "$@"
