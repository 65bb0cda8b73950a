#!/usr/bin/env bash
# Installs the Python package as users do, into fresh environments outside the checkout: from a wheel, and from
# the last commit with pip install git+file://. With a warm ccache, only the bindings are compiled.
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

install_packages "${BUILD_PACKAGES[@]}" python3-dev python3-venv git
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r examples "$work"
cd "$work"
unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1
export CXX=${CXX:-c++} SKBUILD_CMAKE_DEFINE=TENSORSAN_WERROR=ON  # As in test.sh, whose objects ccache then has.

# try_environment FOLDER
try_environment() {
  run_example "$1/bin/tensorsan"
  "$1/bin/python" -m tensorsan.onnxruntime -c '
import json, onnxruntime, pathlib, sys, tensorsan
example = pathlib.Path("examples/text_classifier")
session = onnxruntime.InferenceSession(example / "model.onnx")
feed = {session.get_inputs()[0].name: json.loads((example / "empty_text.json").read_text())}
assert session.run(None, feed)[0].shape[1] == 3
assert tensorsan.check(example / "model.onnx", feed).errors
package = pathlib.Path(tensorsan.__file__).parent
assert (package / "ray/__init__.py").exists()
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists() and (package / "_core.pyi").exists()'

  # Beyond what it carries, it may need only the libraries that the manylinux standard promises.
  local promised='linux-vdso|ld-linux|lib(c|m|z|gcc_s|stdc\+\+)\.so' needed
  needed=$(ldd "$1"/lib/python*/site-packages/tensorsan/_core*.so)
  if grep -Ev "$promised|$1/" <<<"$needed"; then
    fail "the package needs these libraries of the system" "see what auditwheel said in the build"
  fi
}

step "A source build names a missing library"
python3 -m venv from-wheel
if from-wheel/bin/pip wheel --no-deps -w wheels "$ROOT" --config-settings build-dir="$work/lacking" \
  --config-settings cmake.define.CMAKE_IGNORE_PATH="/usr/include;/usr/local/include" >lacking.log 2>&1; then
  fail "the build went on without its libraries" "see cmake/Dependencies.cmake"
fi
grep 'apt-get install' lacking.log || fail "the build gave no remedy: $(cat lacking.log)" "see cmake/Dependencies.cmake"

step "From a wheel"
from-wheel/bin/pip wheel --quiet --no-deps -w wheels "$ROOT"
ls -l wheels
from-wheel/bin/pip install --quiet wheels/*.whl
try_environment "$work/from-wheel"

step "From git"
python3 -m venv from-git
from-git/bin/pip install --quiet "git+file://$ROOT"
try_environment "$work/from-git"

step "The package installs and runs"
