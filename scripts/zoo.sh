#!/usr/bin/env bash
# scripts/zoo.sh [NAME...]: puts models and their inputs into the cache, and prints the models' paths.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

use_python light
if [[ $("$PYTHON" -m tools.zoo --environment "$@" 2>/dev/null) == heavy ]]; then use_python heavy; fi
exec "$PYTHON" -m tools.zoo "$@"
