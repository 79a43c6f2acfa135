"""Caches that say that they are one: `functools.lru_cache`, `functools.cache` and `functools.cached_property`.

A block may fill them. It may not change what they hold, since the next trip would be handed the changed object. An
entry that was there before is watched like any other object. A new one is compared with what its function gives afresh.
"""

import gc
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

import numpy as np

from iron.dsl.tracer import tracing
from iron.dsl.watch.arrays import array_state
from iron.dsl.watch.contents import SCALARS, Unreadable, attributes_of, has_attributes, reader_for, same
from iron.ir.diagnostics import DesignError

CACHED_FUNCTION = type(lru_cache(print))


class CachedFunction:
    """What a cached function held when a block began."""

    def __init__(self, function: Any) -> None:
        self._function = function
        parts = gc.get_referents(function)
        self._entries = next(part for part in reversed(parts) if type(part) is dict and part is not vars(function))
        self._keyword_mark = next(part for part in reversed(parts) if type(part) is object)
        self._known, self._misses = set(self._entries), function.cache_info().misses

    def has_run(self) -> bool:
        """Whether the function itself has run since."""
        return bool(self._function.cache_info().misses != self._misses)

    def has_kept_all(self) -> bool:
        """Whether every result since is still held, so that the same calls again would not run the function."""
        return bool(len(self._entries) - len(self._known) == self._function.cache_info().misses - self._misses)

    def results(self) -> list[object]:
        """The results that it holds."""
        return [call(self._function) for call in self._calls(known=True)]

    def new_results_are_intact(self, *, may_call: bool, watched: bool) -> bool:
        """Whether the results that it has gained are as its function made them. Unless they are constants, that
        takes another call of the function.
        """
        for call in self._calls(known=False):
            result = call(self._function)
            if _is_constant(result):
                continue
            if not (may_call and is_intact(result, partial(call, self._function.__wrapped__), watched=watched)):
                return False
        return True

    def _calls(self, known: bool) -> Iterator[Callable[[Any], object]]:
        for key in list(self._entries):
            if (key in self._known) == known:
                args, options = self._arguments(key)
                yield lambda function: function(*args, **options)

    def _arguments(self, key: object) -> tuple[list[object], dict[Any, object]]:
        """A key is the arguments; a mark, and each keyword and its value; and, if they count, the values' types."""
        parts = list(key) if type(key) is tuple else [key]
        mark = next((at for at, part in enumerate(parts) if part is self._keyword_mark), None)
        typed = self._function.cache_parameters()["typed"]
        if mark is None:
            return parts[: len(parts) // 2] if typed else parts, {}
        rest = parts[mark + 1 :]
        pairs = rest[: (len(rest) - mark) // 3 * 2] if typed else rest
        return parts[:mark], dict(zip(pairs[::2], pairs[1::2], strict=True))


def is_intact(value: object, make: Callable[[], object], *, watched: bool = True) -> bool:
    """Whether a cached value equals a new one from `make`. One of iron's own cannot be made twice, or changed.

    The two may share parts only if all that `make` can reach is `watched`.
    """
    if _is_irons(value):
        return True
    try:
        with tracing(None):
            return _alike(value, make(), set(), watched)
    except (DesignError, Unreadable):
        return False


def _is_irons(value: object) -> bool:
    return type(value).__module__.startswith("iron.")


def _is_constant(value: object) -> bool:
    kind = type(value)
    if issubclass(kind, tuple | frozenset):
        return all(map(_is_constant, reader_for(kind)(value)))
    is_plain = issubclass(kind, np.number | np.dtype) or kind in SCALARS or kind is str
    return is_plain or _is_irons(value)


def _alike(a: Any, b: Any, compared: set[tuple[int, int]], shared: bool) -> bool:
    if same(a, b):
        return shared or _is_constant(a)
    if (id(a), id(b)) in compared:
        return True
    if type(a) is not type(b) or _is_constant(a):
        return type(a) is type(b) and bool(a == b)
    compared.add((id(a), id(b)))
    first, second = _parts(a), _parts(b)
    return len(first) == len(second) and all(_alike(x, y, compared, shared) for x, y in zip(first, second, strict=True))


def _parts(value: Any) -> list[object]:
    if isinstance(value, np.ndarray):
        return array_state(value)
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, *cells, *(value.__defaults__ or ()), value.__kwdefaults__, vars(value)]
    attributes = attributes_of(value) if has_attributes(type(value)) else {}
    return [*reader_for(type(value))(value), *attributes, *attributes.values()]
