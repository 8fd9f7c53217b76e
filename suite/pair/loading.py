"""Runs in the child: lists a target's cases, and builds the one that a pair names."""

import pkgutil
import re
import sys
import traceback
from collections.abc import Iterator
from importlib import import_module, util
from pathlib import Path
from types import ModuleType

import torch

from suite.cases import Case, cases_in
from suite.errors import UsageError
from suite.isolation.child import Send
from suite.pair.spec import CaseRef
from suite.pair.subject import Subject, build_case, seed_everything
from suite.runs import Settings

# A user's model may be of any size, and the simulator is slow.
MODEL_FILE_SECONDS = 3600.0
# A lowering holds many copies of the weights.
_BASE_MB, _COPIES = 1000, 15
_MAX_CASES = 200_000


def list_cases(request: tuple[str, str, Settings], send: Send) -> None:
    target, location, settings = request
    try:
        send(cases=list(_refs(target, location, settings)))
    except UsageError as error:
        send(problem=str(error))
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == location]
        line = f", line {frames[-1].lineno}" if frames else ""
        send(problem=f"cannot load {target}{line}: {type(error).__name__}: {error}")


def load_subject(ref: CaseRef, settings: Settings) -> Subject:
    # oneDNN has raised SIGFPE in a plain convolution on some AMD hosts (pytorch/pytorch#177227).
    torch.backends.mkldnn.enabled = False
    # An import may draw random numbers too, and must draw the same ones in every child.
    seed_everything(settings.seed)
    if ref.is_model_file:
        return _model_file(Path(ref.location), settings)
    case = _find(ref)
    torch.backends.mkldnn.enabled = case.onednn
    seed_everything(settings.seed)
    return build_case(case)


def _model_file(path: Path, settings: Settings) -> Subject:
    module = "suite.pair.onnx_file" if path.suffix == ".onnx" else "suite.pair.archive"
    return import_module(module).load(path, settings)


def _find(ref: CaseRef) -> Case:
    if ref.location == "opinfo":
        return import_module("suite.opinfo").find(ref.name, ref.dtype)
    if ref.location == "canary":
        return _CANARY
    module = _import_file(Path(ref.location)) if ref.location.endswith(".py") else import_module(ref.location)
    for case in cases_in(module):
        if (case.name, case.dtype) == (ref.name, ref.dtype):
            return case
    raise UsageError(f"{ref.target} no longer has the case {ref.name}. Was it edited during the run?")


def _refs(target: str, location: str, settings: Settings) -> Iterator[CaseRef]:
    path = Path(location)
    if path.suffix in (".pt2", ".onnx"):
        subject = _model_file(path, settings)
        dtypes = [str(each.dtype).removeprefix("torch.") for each in subject.calls[0]]
        dtype = "float16" if "float16" in dtypes and "float32" not in dtypes else "float32"
        name = re.sub(r"\W+", "_", path.stem)
        yield CaseRef(
            name=name,
            dtype=dtype,
            target=target,
            location=location,
            timeout=MODEL_FILE_SECONDS,
            memory_mb=_BASE_MB + _COPIES * path.stat().st_size // 2**20,
        )
        return
    for home, cases in _declared(location, settings):
        if len(cases) > _MAX_CASES:
            raise UsageError(f"{target} has {len(cases)} cases; the limit is {_MAX_CASES}. Split the file.")
        for case in cases:
            yield CaseRef(
                name=case.name,
                dtype=case.dtype,
                target=target,
                location=home,
                params={key: _shown(value) for key, value in case.params.items()},
                timeout=case.timeout,
                memory_mb=case.memory_mb,
                compile_only=case.compile_only,
                tags=case.tags,
                source=case.source,
            )


def _declared(location: str, settings: Settings) -> Iterator[tuple[str, list[Case]]]:
    if location == "opinfo":
        yield location, import_module("suite.opinfo").cases(settings.all_samples)
    elif location.endswith(".py"):
        yield location, cases_in(_import_file(Path(location)))
    elif hasattr(module := import_module(location), "__path__"):
        for found in pkgutil.iter_modules(module.__path__, f"{location}."):
            if not found.name.rpartition(".")[2].startswith("_"):
                yield found.name, cases_in(import_module(found.name))
    else:
        yield location, cases_in(module)


def _import_file(path: Path) -> ModuleType:
    # As `python file.py` would, so that it can import the modules beside it.
    sys.path.insert(0, str(path.parent))
    name = "lowercheck_cases_" + re.sub(r"\W", "_", path.stem)
    spec = util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _shown(value: object) -> str:
    """Without addresses, which differ from run to run."""
    return re.sub(r" at 0x[0-9a-f]+", "", str(getattr(value, "__name__", value)))[:200]


def tiny_model() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    """What every working toolchain lowers whole."""
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(8 * 6 * 6, 32)
    return torch.nn.Sequential(*layers), (torch.randn(1, 3, 8, 8),)


_CANARY = Case(name="canary", function=tiny_model)
