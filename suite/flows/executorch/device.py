"""The commands that run a kept .pte on an Android device."""

import shlex


def files(model: str, soc: str, judging: str) -> dict[str, str]:
    script = f"""\
#!/bin/sh
# Runs this folder's model on an Android device with an {soc}, and brings its outputs back. It needs adb, and:
#   QNN_SDK_ROOT     a full QAIRT SDK, of the version that built the model
#   EXECUTORCH_BUILD the build-android folder of an ExecuTorch that was built with its Qualcomm backend
set -eu
cd "$(dirname "$0")"
there=/data/local/tmp/lowercheck
adb shell "rm -rf $there && mkdir -p $there/device_outputs"
adb push {shlex.quote(f"./{model}")} input_list.txt input_*.raw "$there"
adb push "$EXECUTORCH_BUILD/examples/qualcomm/executor_runner/qnn_executor_runner" "$there"
adb push "$EXECUTORCH_BUILD/backends/qualcomm/libqnn_executorch_backend.so" "$there"
adb push "$QNN_SDK_ROOT"/lib/aarch64-android/libQnnHtp*.so "$there"
adb push "$QNN_SDK_ROOT/lib/aarch64-android/libQnnSystem.so" "$there"
adb push "$QNN_SDK_ROOT"/lib/hexagon-v*/unsigned/libQnnHtpV*Skel.so "$there"
adb shell "cd $there && LD_LIBRARY_PATH=. ADSP_LIBRARY_PATH=. ./qnn_executor_runner" \\
  --model_path {shlex.quote(shlex.quote(model))} \\
  --input_list_path input_list.txt --output_folder_path device_outputs
adb pull "$there/device_outputs" .
echo "Now judge them, in the folder that the run was started in:"
printf '%s "%s"\\n' {shlex.quote(judging)} "$PWD/device_outputs"
"""
    return {"run_on_device.sh": script}
