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
# Each parameter's values. Where the values are given as a mapping, its keys label them in the cases' names.
Grid = Mapping[str, Iterable[Any] | Mapping[str, Any]]


@dataclass(frozen=True)
class Case:
    """One module with its inputs, at one point of a grid and one dtype. Nothing is built yet.

    The docstring of `case` explains the fields from `dynamic_shapes` on.
    """

    name: str
    # The decorated function, which returns `(module, inputs)`.
    function: Callable[..., Any]
    dtype: str = "float32"
    # The value of each of the grid's parameters at this point.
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
        """Whether the case's function makes its own tensors of each dtype, so that none need be cast."""
        return "dtype" in inspect.signature(self.function).parameters

    def call(self, function: Callable[..., Any], dtype: Any) -> Any:
        """Call one of the case's functions, passing the grid's parameters and `dtype` if it names them."""
        accepted = inspect.signature(function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
        arguments = {name: value for name, value in self.params.items() if takes_all or name in accepted}
        if "dtype" in accepted:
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
    """Declare a function that returns `(module, inputs)` as a case. Use it bare, or with these options.

    Args:
        grid: A dict from a parameter's name to its values. Each combination is one case, and the values
            become a part of its name. A list of such dicts gives the cases of them all.
        dtypes: The dtypes to run in. For float16, the module and its float32 inputs are cast. For
            integers and bool, the function takes a `dtype` parameter and makes its own tensors.
        dynamic_shapes: As for `torch.export.export`, or a function that returns that. It needs
            `more_inputs` at a second size.
        more_inputs: A function that returns further tuples of inputs, each of which is run and checked.
        calibration: A function that returns tuples of inputs for the quantizer. The default is the case's
            own inputs.
        timeout: The time limit in seconds, for a case that is slower than the default allows.
        memory_mb: The expected peak of memory. Cases that need much of it do not run at the same time.
        compile_only: Lower and load the model, but do not run it.
        onednn: Compute PyTorch's reference outputs with oneDNN, which is otherwise off.
        tags: Names by which --tag and --skip-tag select the case.
        source: The URL of the bug report that the case comes from.

    Each of these functions is passed the grid's parameters that it names, and `dtype` if it names that.
    """
    dtype_names = [str(dtype).removeprefix("torch.") for dtype in _as_sequence(dtypes)]
    if unknown_dtypes := set(dtype_names) - set(DTYPES):
        raise ValueError(f"unknown dtype {min(unknown_dtypes)!r} in @case; choose from {', '.join(DTYPES)}")
    if dynamic_shapes is not None and more_inputs is None:
        raise ValueError("a case with dynamic_shapes needs more_inputs: a function that gives a second size")

    def declare(builder: Builder) -> Builder:
        points = _grid_points(grid)
        if not points or not dtype_names:
            raise ValueError(
                f"case {builder.__name__!r} has an empty grid or no dtypes, so it would never run"
            )
        _register(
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
                tags=tuple(_as_sequence(tags)),
                source=source,
            )
            for suffix, params in points
            for dtype in dtype_names
        )
        return builder

    return declare if function is None else declare(function)


def cases_in(module: ModuleType) -> list[Case]:
    """Return the cases that were declared while `module` was imported, in their order."""
    return list(vars(module).get("__cases__", {}).values())


def _register(cases: Iterable[Case]) -> None:
    """Add cases to the module that is being imported, and refuse a name that it already has."""
    # On the module, and not on the function, because a second `def` of the same name would hide the first.
    registry = _globals_of_importing_module().setdefault("__cases__", {})
    for new_case in cases:
        key = (new_case.name, new_case.dtype)
        if key in registry:
            raise ValueError(f"two cases are named {new_case.name!r}; rename one, or label its grid values")
        registry[key] = new_case


def _globals_of_importing_module() -> dict[str, Any]:
    """Return the globals of the file being imported, even if a helper in another file declares its cases."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals


def _as_sequence(values: Sequence[str]) -> Sequence[str]:
    """Take a lone string as a list of one, and not as its characters."""
    return [values] if isinstance(values, str) else values


def _grid_points(grid: Grid | Sequence[Grid] | None) -> list[tuple[str, dict[str, Any]]]:
    """Return each point of the grid, or of several grids, as the suffix of its name and its parameters."""
    if grid is None:
        return [("", {})]
    if not isinstance(grid, Mapping):
        return [point for part in grid for point in _grid_points(part)]
    axes = [_labelled_values(parameter, values) for parameter, values in grid.items()]
    points = []
    for combination in itertools.product(*axes):
        suffix = "".join(f"_{label}" for label, _ in combination)
        values = [value for _, value in combination]
        points.append((suffix, dict(zip(grid, values, strict=True))))
    return points


def _labelled_values(parameter: str, values: Iterable[Any] | Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Pair each value of one parameter with the label that stands for it in a case's name."""
    if isinstance(values, Mapping):
        return [(_as_identifier(label), value) for label, value in values.items()]
    return [(_default_label(parameter, value), value) for value in values]


def _default_label(parameter: str, value: Any) -> str:
    """Make a label such as `no_bias`, `reflect`, `sin` or `kernel2x3` for a value that was given none."""
    if isinstance(value, bool):
        return parameter if value else f"no_{parameter}"
    if isinstance(value, str):
        return _as_identifier(value)
    # A lambda's name is "<lambda>", which is no identifier.
    if callable(value) and getattr(value, "__name__", "").isidentifier():
        return str(value.__name__).lower()
    return parameter + _spell_numbers(parameter, value)


def _spell_numbers(parameter: str, value: Any) -> str:
    """Spell a number, None or a sequence of them for use in a name: -0.5 is `m0p5`, and (2, 3) is `2x3`."""
    if isinstance(value, tuple | list):
        return "x".join(_spell_numbers(parameter, part) for part in value) or "_empty"
    if value is None:
        return "None"
    if isinstance(value, int | float):
        return _as_identifier(str(value).replace("-", "m").replace(".", "p"))
    raise ValueError(f"grid value {value!r} has no stable name; write {parameter!r}: {{'a_label': value}}")


def _as_identifier(text: str) -> str:
    return re.sub(r"\W+", "_", text).strip("_")
