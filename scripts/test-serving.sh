#!/usr/bin/env bash
# scripts/test-serving.sh [PYTEST OPTION...]: tests `tensorsan serve` with Triton's client and Prometheus's parser, and
# under 64 connections for a minute.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

[[ -n ${TENSORSAN_BIN:-} ]] || build_program
use_python serving
exec "$PYTHON" -m pytest -q -m heavy tests/python/test_serve_clients.py tests/python/test_serve_soak.py "$@"
