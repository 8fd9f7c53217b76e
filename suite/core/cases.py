"""The `@case` decorator, and the cases that it declares. Imports no torch."""

import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, TypeVar, overload

DTYPES = ("float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool")

Builder = TypeVar("Builder", bound=Callable[..., Any])
Grid = Mapping[str, Iterable[Any] | Mapping[str, Any]]


@dataclass(frozen=True)
class Case:
    """One module with its inputs, at one point of a grid and one dtype. Nothing is built yet."""

    name: str
    function: Callable[..., Any]
    dtype: str = "float32"
    params: Mapping[str, Any] = field(default_factory=dict)
    dynamic_shapes: Any = None
    more_inputs: Callable[..., Iterable[Any]] | None = None
    calibration: Callable[..., Iterable[Any]] | None = None
    timeout: float | None = None
    memory_mb: int | None = None
    compile_only: bool = False
    onednn: bool = False
    tags: tuple[str, ...] = ()
    source: str | None = None

    @property
    def takes_dtype(self) -> bool:
        return "dtype" in inspect.signature(self.function).parameters

    def call(self, function: Callable[..., Any], dtype: Any) -> Any:
        """Call one of the case's functions with those of `dtype` and the parameters that it names."""
        wanted = inspect.signature(function).parameters
        takes_all = any(p.kind is p.VAR_KEYWORD for p in wanted.values())
        arguments = {key: value for key, value in self.params.items() if takes_all or key in wanted}
        if "dtype" in wanted:
            arguments.setdefault("dtype", dtype)
        return function(**arguments)


@overload
def case(function: Builder, /) -> Builder: ...


@overload
def case(
    *,
    grid: Grid | Sequence[Grid] | None = ...,
    dtypes: Sequence[str] = ...,
    dynamic_shapes: Any = ...,
    more_inputs: Callable[..., Iterable[Any]] | None = ...,
    calibration: Callable[..., Iterable[Any]] | None = ...,
    timeout: float | None = ...,
    memory_mb: int | None = ...,
    compile_only: bool = ...,
    onednn: bool = ...,
    tags: Sequence[str] = ...,
    source: str | None = ...,
) -> Callable[[Builder], Builder]: ...


def case(
    function: Any = None,
    /,
    *,
    grid: Grid | Sequence[Grid] | None = None,
    dtypes: Sequence[str] = ("float32",),
    dynamic_shapes: Any = None,
    more_inputs: Callable[..., Iterable[Any]] | None = None,
    calibration: Callable[..., Iterable[Any]] | None = None,
    timeout: float | None = None,
    memory_mb: int | None = None,
    compile_only: bool = False,
    onednn: bool = False,
    tags: Sequence[str] = (),
    source: str | None = None,
) -> Any:
    """Declare a function that returns `(module, inputs)` as a case. docs/cases.md explains each option."""
    dtype_names = [str(dtype).removeprefix("torch.") for dtype in _several(dtypes)]
    if wrong := set(dtype_names) - set(DTYPES):
        raise ValueError(f"unknown dtype {min(wrong)!r} in @case; choose from {', '.join(DTYPES)}")
    if dynamic_shapes is not None and more_inputs is None:
        raise ValueError("a case with dynamic_shapes needs more_inputs: a function that gives a second size")

    def declare(builder: Builder) -> Builder:
        points = _points(grid)
        if not points or not dtype_names:
            raise ValueError(
                f"case {builder.__name__!r} has an empty grid or no dtypes, so it would never run"
            )
        declared = [
            Case(
                name=builder.__name__ + suffix,
                function=builder,
                dtype=dtype,
                params=params,
                dynamic_shapes=dynamic_shapes,
                more_inputs=more_inputs,
                calibration=calibration,
                timeout=timeout,
                memory_mb=memory_mb,
                compile_only=compile_only,
                onednn=onednn,
                tags=tuple(_several(tags)),
                source=source,
            )
            for suffix, params in points
            for dtype in dtype_names
        ]
        # Kept on the module, not the function: a second `def` of the same name would hide the first.
        registry = _importing_module().setdefault("__cases__", {})
        for new in declared:
            if registry.setdefault((new.name, new.dtype), new) is not new:
                raise ValueError(f"two cases are named {new.name!r}; rename one, or label its grid values")
        return builder

    return declare if function is None else declare(function)


def cases_in(module: ModuleType) -> list[Case]:
    return list(vars(module).get("__cases__", {}).values())


def _importing_module() -> dict[str, Any]:
    """The globals of the file being imported, even where a helper of another file declares its cases."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals


def _several(values: Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def _points(grid: Grid | Sequence[Grid] | None) -> list[tuple[str, dict[str, Any]]]:
    """Each point of the grid, or of several grids, as its name's suffix and its parameters."""
    if grid is None:
        return [("", {})]
    if not isinstance(grid, Mapping):
        return [point for part in grid for point in _points(part)]
    axes = [
        [(_word(label), key, value) for label, value in values.items()]
        if isinstance(values, Mapping)
        else [(_label(key, value), key, value) for value in values]
        for key, values in grid.items()
    ]
    return [
        ("".join(f"_{label}" for label, _, _ in point), {key: value for _, key, value in point})
        for point in itertools.product(*axes)
    ]


def _label(key: str, value: Any) -> str:
    if isinstance(value, bool):
        return key if value else f"no_{key}"
    if isinstance(value, str):
        return _word(value)
    if callable(value) and getattr(value, "__name__", "<").isidentifier():
        return str(value.__name__).lower()
    return key + _number(key, value)


def _number(key: str, value: Any) -> str:
    if isinstance(value, tuple | list):
        return "x".join(_number(key, part) for part in value) or "_empty"
    if value is None:
        return "None"
    if isinstance(value, int | float):
        return _word(str(value).replace("-", "m").replace(".", "p"))
    raise ValueError(f"grid value {value!r} has no stable name; write {key!r}: {{'a_label': value}}")


def _word(text: str) -> str:
    return re.sub(r"\W+", "_", text).strip("_")
