#!/usr/bin/env bash
# Installs the shared library of a build folder into a temporary prefix, and builds and runs the C and C++
# examples against it, with that build's sanitizers.
#
#   scripts/test-library.sh [FOLDER]   default: build
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

build=${1:-build}
[[ -f $build/CMakeCache.txt ]] || fail "$build is not a build folder" "run: cmake --preset release"
cached() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
flags=(-g1 -Wall -Wextra -Wpedantic -Werror)
sanitizers=$(cached TENSORSAN_SANITIZERS)
[[ -z $sanitizers ]] || flags+=("-fsanitize=$sanitizers" -fno-sanitize-recover=all)

# expect_output PROGRAM LINE...: it must succeed, and print a match for each pattern.
expect_output() {
  local program=$1 output pattern
  shift
  output=$(LD_LIBRARY_PATH=$libraries timeout 300 "$program" examples/text_classifier/model.onnx) ||
    fail "${program##*/} exited with $?" "see its messages above"
  echo "$output"
  for pattern in "$@"; do
    grep -qE "$pattern" <<<"$output" || fail "${program##*/} did not print '$pattern'" "see its output above"
  done
}

step "Installing the library of $build"
cmake --install "$build" --component library --prefix "$work/staged"
mv "$work/staged" "$work/prefix" # Nothing in it may depend on where it was installed.
libraries=$work/prefix/$(cached CMAKE_INSTALL_LIBDIR)

step "Its exports and its soname"
grep -oE '\btensorsan_[a-z_]+\(' include/tensorsan/tensorsan.h | tr -d '(' | sort -u >"$work/declared"
nm --dynamic --defined-only --format=just-symbols "$libraries/libtensorsan.so" | sort >"$work/exported"
diff "$work/declared" "$work/exported" ||
  fail "the library does not export just what tensorsan.h declares" "see cmake/exports.map"
[[ $(readelf --dynamic "$libraries/libtensorsan.so") == *'(SONAME)'*'[libtensorsan.so.0]'* ]] ||
  fail "the soname is not libtensorsan.so.0" "changing it breaks every program that uses the library"

step "The C example, through pkg-config"
read -ra package < <(PKG_CONFIG_PATH=$libraries/pkgconfig pkg-config --cflags --libs tensorsan)
"${CC:-cc}" -std=c99 "${flags[@]}" examples/c/classify.c "${package[@]}" -o "$work/classify"
expect_output "$work/classify" '^probabilities:( [01]\.[0-9]{3}){3}$' '^nan at .*model\.py:[0-9]+' '^8 of 8 background'

step "The C++ example, through find_package"
cmake -S examples/cpp -B "$work/cpp" -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_CXX_FLAGS="${flags[*]}"
cmake --build "$work/cpp"
expect_output "$work/cpp/serve" '^4 of 4 threads' '^8 of 8 background' '^error\[nan\]'
