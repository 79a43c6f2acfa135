"""Checking what a launch is given against what the design declares."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from iron.ir.diagnostics import LaunchError, here, listed, most_alike
from iron.ir.dtypes import Array, is_float, limits_of
from iron.ir.graph import ParameterDecl, TensorDecl

Outputs = dict[str, npt.NDArray[Any]]
_FLOAT32_LIMIT = 1e39
"""Past any float of a design, and small enough for a Python float."""


def check_names(
    given: Mapping[str, object],
    required: Mapping[str, TensorDecl | ParameterDecl],
    known: Mapping[str, TensorDecl | ParameterDecl],
) -> None:
    """Refuse a name that the design does not know, or that a launch does not take, and any that is missing."""
    for name in given:
        decl = known.get(name)
        if isinstance(decl, TensorDecl) and decl.role not in ("input", "inout"):
            message = f"{name!r} is declared as {decl.role}, so it is not passed to a launch"
            raise LaunchError(
                message, here(), [(decl.loc, "it is declared here")], "declare it with design.inout() to give it values"
            )
        if decl is None:
            close = most_alike(name, required)
            hint = f"did you mean {close!r}?" if close else f"it takes {listed(required)}"
            raise LaunchError(f"the design has no input or parameter {name!r}", here(), hint=hint)
    if missing := [decl for name, decl in required.items() if name not in given]:
        notes = [(decl.loc, f"{decl.name!r} is declared here") for decl in missing]
        raise LaunchError(f"the launch is missing {listed(decl.name for decl in missing)}", here(), notes)


def _as_array(decl: TensorDecl | ParameterDecl, value: Any) -> Array:
    """A view, where the value allows one."""
    try:
        if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
            return np.asarray(value)
        from iron.runtime.dlpack import from_dlpack

        try:
            return from_dlpack(value)
        except (BufferError, RuntimeError, TypeError):
            if not hasattr(value, "__array__"):
                raise
            return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise LaunchError(
            f"the {type(value).__name__} given for {decl.name!r} cannot be read as an array: {error}",
            here(),
            [(decl.loc, "it is declared here")],
            "pass a dense array in the CPU's memory",
        ) from None


def as_tensor(decl: TensorDecl, value: Any) -> Array:
    """An input as a NumPy array, which must have the declared type and shape."""
    array = _as_array(decl, value)
    if (array.dtype.newbyteorder("="), array.shape) != (decl.dtype, decl.given_shape):
        fix = f".astype({decl.dtype})" if array.shape == decl.given_shape else f"an array of shape {decl.given_shape}"
        raise LaunchError(
            f"input {decl.name!r} must be {decl.dtype} of shape {decl.given_shape}, "
            f"not {array.dtype} of shape {array.shape}",
            here(),
            [(decl.loc, "it is declared here")],
            f"pass {fix}",
        )
    return array


def as_parameter(decl: ParameterDecl, value: Any, granule: int) -> float:
    """A parameter's value as a Python number. An integer must lie in its bounds and be a multiple of `granule`."""
    scalar = _as_array(decl, value)[()] if hasattr(value, "__dlpack__") else value
    is_whole = isinstance(scalar, int | np.integer) and not isinstance(scalar, bool)
    if is_float(decl.dtype):
        if not (is_whole or _is_float_scalar(scalar)):
            raise _refusal(decl, f"is {decl.dtype}, so it must be a number, not {value!r}")
        if _overflows(scalar, decl):
            raise _refusal(decl, f"is {scalar}, which is too large for {decl.dtype}")
        return float(scalar)
    if not is_whole:
        raise _refusal(decl, f"is {decl.dtype}, so it must be an integer, not {value!r}")
    low, high = decl.bounds or limits_of(decl.dtype)
    if not low <= int(scalar) <= high:
        limits = "its bounds" if decl.bounds else f"the range of {decl.dtype},"
        raise _refusal(decl, f"is {scalar}, outside {limits} {low} to {high}")
    if int(scalar) % granule:
        raise _refusal(decl, f"is {scalar}, but must be a multiple of {granule} to keep a transfer at 4-byte alignment")
    return int(scalar)


def _is_float_scalar(value: Any) -> bool:
    return isinstance(value, float | np.floating) or (is_float(np.asarray(value).dtype) and np.ndim(value) == 0)


def _overflows(number: Any, decl: ParameterDecl) -> bool:
    """Whether a finite number would become an infinity."""
    with np.errstate(over="ignore"):
        if not abs(number) < np.inf:
            return False
        return bool(abs(number) >= _FLOAT32_LIMIT or not np.isfinite(decl.dtype.type(float(number))))


def _refusal(decl: ParameterDecl, fault: str) -> LaunchError:
    return LaunchError(f"parameter {decl.name!r} {fault}", here(), [(decl.loc, "it is declared here")])


def random_tensor(rng: "np.random.Generator", shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    """Standard normal floats, or integers over the type's whole range."""
    if is_float(dtype):
        return rng.standard_normal(shape, np.float32).astype(dtype)
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape).copy()
