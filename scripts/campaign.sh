#!/usr/bin/env bash
# scripts/campaign.sh [OPTION...]: plants faults in the zoo, and counts those that `check` locates. See --help.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

[[ -n ${TENSORSAN_BIN:-} ]] || build_program
use_python heavy
exec "$PYTHON" -m tools.campaign "$@"
