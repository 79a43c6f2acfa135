"""Parsing `name=value` options."""

import ast
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from iron.ir.diagnostics import IronError
from iron.ir.dtypes import STREAMED

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_NOT_A_VALUE = (ValueError, KeyError, SyntaxError, TypeError, RecursionError)
"""What the conversions and `ast.literal_eval` raise."""
_DTYPES = {dtype.name: dtype.type for dtype in STREAMED}
_DTYPES |= {"bf16": _DTYPES["bfloat16"], "f32": np.float32}


def assignments(options: Sequence[str], flag: str) -> dict[str, str]:
    """Values by name, out of the `NAME=VALUE` options of one flag. The last one for a name counts."""
    for option in options:
        if "=" not in option:
            raise IronError(f"{flag} takes NAME=VALUE, not {option!r}")
    return {name.strip(): value for name, _, value in (option.partition("=") for option in options)}


def parse_value(what: str, text: str, kind: Any) -> object:
    """Text as a value of the type or annotation `kind`. `what` names the option in an error."""
    try:
        return _parse(text.strip(), kind)
    except _NOT_A_VALUE:
        raise IronError(f"{what}: {text!r} is not {_describe(kind)}") from None


def _is_dtype(kind: Any) -> bool:
    return (get_origin(kind) or kind) in (type, np.dtype) or "DTypeLike" in str(kind)


def _describe(kind: Any) -> str:
    if _is_dtype(kind):
        return f"an element type: {', '.join(_DTYPES)}"
    if kind is object:
        return "a Python literal"
    return f"a valid {kind.__name__ if isinstance(kind, type) else kind}"


def _parse_sequence(text: str, origin: object, kinds: tuple[Any, ...]) -> Sequence[object]:
    """Items are separated by commas, or as in 64x32."""
    inner = text.strip("()[]").rstrip(",")
    items = inner.split("," if "," in inner or inner.startswith("0x") else "x")
    if origin is not tuple or ... in kinds:
        kinds = kinds[:1] * len(items)
    values = [_parse(item.strip(), kind) for item, kind in zip(items, kinds, strict=True)]
    return values if origin is list else tuple(values)


def _parse(text: str, kind: Any) -> object:
    origin, args = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        for option in sorted(args, key=lambda option: (option is not NoneType, option is str)):
            try:
                return _parse(text, option)
            except _NOT_A_VALUE:
                continue
        raise ValueError
    if origin is Literal:
        return {str(choice): choice for choice in args}[text]
    if origin in (tuple, list, Sequence) and args:
        return _parse_sequence(text, origin, args)
    if _is_dtype(kind):
        return _DTYPES[text.rpartition(".")[2]]
    if kind is bool:
        return _BOOLEANS[text.lower()]
    if kind is int:
        has_prefix = text.lstrip("+-").lower().startswith(("0x", "0o", "0b"))
        return int(text, 0 if has_prefix else 10)
    if kind is NoneType and text.lower() == "none":
        return None
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind[text]
    if kind in (float, str, Path):
        return kind(text)
    if kind is NoneType:
        raise ValueError
    return ast.literal_eval(text)
