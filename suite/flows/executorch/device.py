"""The commands that run a kept .pte on an Android device."""

import shlex

from suite.flows.base import METHOD_INDEX_FILE


def files(model: str, soc: str, judging: str) -> dict[str, str]:
    """Return the shell script that runs the file `model` on a device, by the script's name."""
    local_model = shlex.quote(f"./{model}")
    script = f"""\
#!/bin/sh
# Runs this folder's model on an Android device with an {soc}, and brings its outputs back. It needs adb, and:
#   QNN_SDK_ROOT     a full QAIRT SDK, of the version that built the model
#   EXECUTORCH_BUILD the build-android folder of an ExecuTorch that was built with its Qualcomm backend
set -eu
cd "$(dirname "$0")"
refuse() {{
  echo "No outputs were brought back: $1" >&2
  exit 1
}}

# An earlier run's outputs must not pass for this one's.
rm -f device_outputs/output_*.raw
grep -q QnnBackend {local_model} || refuse "nothing in this model runs on HTP."
abi=$(adb shell getprop ro.product.cpu.abi)
case $abi in
  arm64*) ;;
  *) refuse "the device is $abi, so it has no HTP." ;;
esac
soc=$(adb shell getprop ro.soc.model)
case $soc in
  {soc}*) ;;
  *) echo "Warning: the device calls its SoC '$soc', and the model was checked for {soc}." >&2 ;;
esac
# The runner takes a program's first method, unless it is told another.
method=
if [ -f {METHOD_INDEX_FILE} ]; then method="--method_index $(cat {METHOD_INDEX_FILE})"; fi

there=/data/local/tmp/lowercheck
adb shell "rm -rf $there && mkdir -p $there/device_outputs"
adb push {local_model} input_list.txt input_*.raw "$there"
adb push "$EXECUTORCH_BUILD/examples/qualcomm/executor_runner/qnn_executor_runner" "$there"
adb push "$EXECUTORCH_BUILD/backends/qualcomm/libqnn_executorch_backend.so" "$there"
adb push "$QNN_SDK_ROOT"/lib/aarch64-android/libQnnHtp*.so "$there"
adb push "$QNN_SDK_ROOT/lib/aarch64-android/libQnnSystem.so" "$there"
adb push "$QNN_SDK_ROOT"/lib/hexagon-v*/unsigned/libQnnHtpV*Skel.so "$there"
adb shell "cd $there && LD_LIBRARY_PATH=. ADSP_LIBRARY_PATH=. ./qnn_executor_runner $method" \\
  --model_path {shlex.quote(shlex.quote(model))} \\
  --input_list_path input_list.txt --output_folder_path device_outputs || refuse "the runner failed."
adb pull "$there/device_outputs" .
# Some versions of adb do not pass on the runner's exit status.
last_call=$(($(wc -l < input_list.txt) - 1))
if [ ! -f "device_outputs/output_${{last_call}}_0.raw" ]; then
  rm -f device_outputs/output_*.raw
  refuse "the runner did not finish."
fi
echo "Now judge them, in the folder that the run was started in:"
printf '%s "%s"\\n' {shlex.quote(judging)} "$PWD/device_outputs"
"""
    return {"run_on_device.sh": script}
