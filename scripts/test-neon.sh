#!/usr/bin/env bash
# scripts/test-neon.sh [GTEST OPTION...]: cross-compiles the kernels' tests for aarch64, and runs them in QEMU.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

compiler=(g++-aarch64-linux-gnu)
[[ $(uname -m) != aarch64 ]] || compiler=()
install_packages "${BUILD_PACKAGES[@]}" "${compiler[@]}" qemu-user googletest

step "Building the kernels for aarch64"
cmake -S tests/neon -B build-neon -G Ninja -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG"
cmake --build build-neon

step "Kernel tests, NEON under QEMU"
# A Cortex-A72 has no later extension that the code could rely on by accident.
tests=(qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu build-neon/kernels_test)
[[ $("${tests[@]}" --gtest_list_tests) == */neon* ]] ||
  fail "the aarch64 build has no NEON tests" "see AvailableIsas in src/kernels/isa.cc"
"${tests[@]}" --gtest_brief=1 --gtest_filter='-*/portable' "$@"
