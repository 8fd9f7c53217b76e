"""The commands that run a kept .pte through adb, as ExecuTorch's own `SimpleADB` does."""

import shlex

from suite.flows.base import METHOD_INDEX_FILE, RECEIPT_FILE, RECEIPT_MARK, Lowered


def files(lowered: Lowered, soc: str, judging: str) -> dict[str, str]:
    """Return the shell script that runs a lowered file on a device, by the script's name."""
    model = lowered.artifact.name
    script = f"""\
#!/bin/sh
# Runs this folder's model on a device with an {soc}, and brings its outputs back. It needs adb, and:
#   QNN_SDK_ROOT      a full QAIRT SDK, of the version that built the model
#   EXECUTORCH_BUILD  the folder of an ExecuTorch that was built for the device, with its Qualcomm backend
# It also reads:
#   QNN_TARGET        the SDK's name for the device's system. The default is aarch64-android, and a Linux
#                     board has aarch64-oe-linux-gcc11.2 or aarch64-oe-linux-gcc9.3
#   DEVICE_TMP        where to make a folder on the device. The default is /data/local/tmp
#   ANDROID_SERIAL    which device adb takes, if there are several
set -eu
cd "$(dirname "$0")"
refuse() {{
  rm -f device_outputs/output_*.raw
  echo "No outputs were brought back: $1" >&2
  exit 1
}}

# An earlier run's outputs must not pass for this one's.
rm -f device_outputs/output_*.raw device_outputs/{RECEIPT_FILE}
model={shlex.quote(f"./{model}")}
grep -q QnnBackend "$model" || refuse "nothing in this model runs on HTP."
{_refusals(lowered)}\
[ -n "${{QNN_SDK_ROOT:-}}" ] || refuse "set QNN_SDK_ROOT to a full QAIRT SDK."
[ -n "${{EXECUTORCH_BUILD:-}}" ] || refuse "set EXECUTORCH_BUILD to ExecuTorch's build for the device."
target=${{QNN_TARGET:-aarch64-android}}
case $target in
  *android*)
    machine=$(adb shell getprop ro.product.cpu.abi) ||
      refuse "adb finds no Android device. For a Linux board, set QNN_TARGET."
    soc=$(adb shell getprop ro.soc.model) ;;
  *)
    machine=$(adb shell uname -m) || refuse "adb finds no device."
    soc=$(adb shell cat /sys/devices/soc0/machine) || soc=unknown ;;
esac
case $machine in
  arm64* | aarch64*) ;;
  *) refuse "the device is $machine, so it has no HTP." ;;
esac
case $soc in
  {soc}*) ;;
  *) echo "Warning: the device calls its SoC '$soc', and the model was checked for {soc}." >&2 ;;
esac

there=${{DEVICE_TMP:-/data/local/tmp}}/lowercheck-$$
# The device's shell reads this path again, and would split it at a space and remove some other folder.
case $there in
  [!/]* | *[!A-Za-z0-9_./-]*)
    refuse "DEVICE_TMP must be an absolute path of letters, digits and _ . / - alone." ;;
esac
trap 'adb shell "rm -rf $there"' EXIT
trap 'exit 130' INT TERM
adb shell "rm -rf $there && mkdir -p $there/device_outputs $there/one_call"
adb push "$model" "$there/model.pte"
adb push input_*.txt input_*.raw "$there"
adb push "$EXECUTORCH_BUILD/examples/qualcomm/executor_runner/qnn_executor_runner" "$there"
adb push "$EXECUTORCH_BUILD/backends/qualcomm/libqnn_executorch_backend.so" "$there"
adb push "$QNN_SDK_ROOT/lib/$target"/libQnnHtp*.so "$QNN_SDK_ROOT/lib/$target/libQnnSystem.so" "$there"
adb push "$QNN_SDK_ROOT"/lib/hexagon-v*/unsigned/libQnnHtpV*Skel.so "$there"

runner="cd $there && chmod +x qnn_executor_runner && export LD_LIBRARY_PATH=. ADSP_LIBRARY_PATH=. &&"
runner="$runner ./qnn_executor_runner --model_path model.pte"
# The runner takes a program's first method, unless it is told another.
if [ -f {METHOD_INDEX_FILE} ]; then runner="$runner --method_index $(cat {METHOD_INDEX_FILE})"; fi
# A model with dynamic shapes has files of them. The runner takes one pair of those for all its calls.
shapes_of() {{
  echo "--input_shape_path input_shape_$1.txt --output_shape_path output_shape_$1.txt"
}}
if [ -f input_shape_0.txt ]; then adb push output_shape_*.txt "$there"; fi

call_count=$(($(wc -l < input_list.txt)))
if [ -f input_shape_1.txt ]; then
  call=0
  while [ $call -lt $call_count ]; do
    adb shell "cd $there && sed -n $((call + 1))p input_list.txt > one_call.txt &&" \\
      "$runner $(shapes_of $call) --input_list_path one_call.txt --output_folder_path one_call &&" \\
      "for file in one_call/*.raw; do mv \\$file device_outputs/output_${{call}}_\\${{file##*_}}; done" ||
      refuse "the runner failed."
    call=$((call + 1))
  done
else
  if [ -f input_shape_0.txt ]; then runner="$runner $(shapes_of 0)"; fi
  adb shell "$runner --input_list_path input_list.txt --output_folder_path device_outputs" ||
    refuse "the runner failed."
fi
adb pull "$there/device_outputs" .
# Some versions of adb do not pass on the runner's exit status.
[ -f "device_outputs/output_$((call_count - 1))_0.raw" ] || refuse "the runner did not finish."
echo "{RECEIPT_MARK} $target $soc" > device_outputs/{RECEIPT_FILE}
echo "Now judge them, in the folder that the run was started in:"
printf '%s "%s"\\n' {shlex.quote(judging)} "$PWD/device_outputs"
"""
    return {"run_on_device.sh": script}


def _refusals(lowered: Lowered) -> str:
    """Write the lines that stop the script for a model which `qnn_executor_runner` cannot run."""
    lines = []
    if lowered.built and lowered.built.weights:
        lines.append(
            'refuse "qnn_executor_runner takes no .ptd file. Export the model with its weights inside."'
        )
    if lowered.convention.mutated_buffers:
        lines += [
            "# The runner must start again for each new shape, and the model would then lose its state.",
            '[ ! -f input_shape_1.txt ] || refuse "this model has state, so give it calls of one shape."',
        ]
    return "".join(f"{line}\n" for line in lines)
