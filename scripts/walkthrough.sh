#!/usr/bin/env bash
# scripts/walkthrough.sh [FOLDER]: the steps of docs/walkthrough.md. Downloads about 300 MB.
folder=${1:+$(realpath -m "$1")}
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

[[ -n ${TENSORSAN_BIN:-} ]] || build_program
use_python heavy
folder=${folder:-build/flan-t5}
program=${TENSORSAN_BIN:-build/bin/tensorsan}

# check STATUS [OPTION...]: any other exit status fails the script.
check() {
  local status=0
  step "tensorsan check ${*:2}"
  "$program" check "$folder/model.onnx" -i "$folder/prompt.npz" "${@:2}" || status=$?
  [[ $status == "$1" ]]
}

step "Exporting to $folder"
"$PYTHON" -m examples.flan_t5.export "$folder"
check 0
check 1 --as fp16 --html "$folder/report.html" --repro "$folder/repro"
check 0 --as bf16
step "tensorsan convert --to fp16"
"$program" convert "$folder/model.onnx" -i "$folder/prompt.npz" --to fp16 -o "$folder/fp16.onnx"
"$program" check "$folder/fp16.onnx" -i "$folder/prompt.npz"
step "The same without tensorsan"
"$PYTHON" -m examples.flan_t5.confirm "$folder"
