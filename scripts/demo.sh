#!/usr/bin/env bash
# Builds tensorsan, runs the example, and finds the NaN in its faulty input.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

build_program
run_example build/bin/tensorsan
