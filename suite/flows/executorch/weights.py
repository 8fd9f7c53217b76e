"""Finds the .ptd files in which a .pte file keeps its weights. Runs in the child.

A program names the tensors that it lacks, and not their files, so the files beside it are searched.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from executorch.exir import schema

from suite.core.errors import UsageError
from suite.flows.executorch import internals

# XNNPACK names each constant by its SHA-256. In a flatbuffer, a string follows its length.
_XNNPACK_KEY = re.compile(rb"[\x40\x46]\0\0\0((?:scale_)?[0-9a-f]{64})\0")


def read_program(file: Path, data: bytes) -> Any:
    """Parse a .pte file's bytes, or say what is wrong with them."""
    if data[4:6] != b"ET":
        raise UsageError(f"{file.name} is truncated, or is not an ExecuTorch program. Copy it again.")
    try:
        return internals.read_pte(data)
    except Exception as error:
        raise UsageError(
            f"{file.name} is truncated, or was written by a later ExecuTorch than this one "
            f"({type(error).__name__}: {str(error)[:200]}). Copy it again."
        ) from None


def files_for(file: Path, pte: Any = None) -> list[Path]:
    """Return the files beside `file` that hold the weights it lacks. `pte` is that file, if it is parsed."""
    missing = _external_keys(pte or read_program(file, file.read_bytes()))
    if not missing:
        return []
    namesake = file.with_suffix(".ptd")
    chosen = []
    if namesake.is_file() and (keys := _keys_in(namesake) & missing):
        chosen.append(namesake)
        missing -= keys
    if missing:
        chosen += _other_holders(file, namesake, missing)
    return chosen


def _other_holders(file: Path, namesake: Path, missing: set[str]) -> list[Path]:
    """Return the other .ptd files beside `file` that hold these tensors. Each must be in exactly one."""
    holders: dict[str, Path] = {}
    for path in sorted(set(file.parent.glob("*.ptd")) - {namesake}):
        for key in sorted(_keys_in(path) & missing):
            if key in holders:
                raise UsageError(
                    f"{holders[key].name} and {path.name} both hold the tensor {key} of {file.name}. "
                    f"Name the right one {namesake.name}, or move the other away."
                )
            holders[key] = path
    if absent := missing - holders.keys():
        raise UsageError(
            f"{file.name} keeps its weights in a .ptd file, which is missing: none beside it holds "
            f"{min(absent)}. Put the file that was exported with it in the same folder."
        )
    return list(dict.fromkeys(holders.values()))


def as_one_file(files: Sequence[Path], folder: Path) -> Path | None:
    """Join several files' tensors in a file in `folder`, since the Python runtime takes only one."""
    if len(files) <= 1:
        return next(iter(files), None)
    joined = folder / "weights.ptd"
    internals.write_ptd([internals.read_ptd(file.read_bytes()) for file in files], joined)
    return joined


def _external_keys(pte: Any) -> set[str]:
    """Return the names of the tensors that a program needs and does not hold."""
    keys = set()
    for plan in pte.program.execution_plan:
        for value in plan.values:
            info = getattr(value.val, "extra_tensor_info", None)
            if info and info.location == schema.TensorDataLocation.EXTERNAL:
                keys.add(info.fully_qualified_name)
        for delegate in plan.delegates:
            if delegate.id == "XnnpackBackend":
                payload = pte.program.backend_delegate_data[delegate.processed.index].data
                keys.update(key.decode() for key in _XNNPACK_KEY.findall(payload))
    return keys - set(pte.named_data.pte_data if pte.named_data else ())


def _keys_in(file: Path) -> set[str]:
    """Return the names of the tensors in a .ptd file."""
    data = file.read_bytes()
    try:
        return set(internals.read_ptd(data).named_data)
    except Exception as error:
        raise UsageError(
            f"{file.name} is truncated, or is not a file of ExecuTorch's weights ({error}). Copy it again."
        ) from None
