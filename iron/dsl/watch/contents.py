"""Reading the state of a Python object, as a list that can be compared with the same list from another time."""

import abc
import ctypes
import datetime
import decimal
import gc
import io
import pickle
import re
import struct
import sys
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from operator import is_
from typing import Any, TypeAlias, TypeVar

import numpy as np

from iron.dsl.watch.trust import short_name

Reader: TypeAlias = Callable[[Any], list[object]]

_Result = TypeVar("_Result")

UNSET = object()
"""The value of a variable that has none."""
SCALARS = frozenset({type(None), bool, int, float, complex, bytes, range, type(...), type(NotImplemented)})
_POINTER = struct.calcsize("P")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_KEEPING_CACHES = ("pathlib.PurePath", "enum.Enum", "logging.Logger", "logging.LoggerAdapter", "numpy.NpzFile")
_COMPILED_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)


class Unreadable(Exception):
    """An object keeps its state where Python cannot see it."""


def _nothing(value: object) -> list[object]:
    return []


def _items(value: dict[object, object]) -> list[object]:
    return [*dict.keys(value), *dict.values(value)]


def _file(file: Any) -> list[object]:
    """How far a file has been read. What a block writes to a file is output, like that of `print`."""
    if file.closed or not file.readable() or file in (sys.stdout, sys.stderr):
        return [file.closed]
    return position_in(file)


def position_in(file: Any) -> list[object]:
    """Where the next read or write of a file would be."""
    try:
        return [file.tell()]
    except (OSError, ValueError):
        raise Unreadable from None


def _context_value(variable: ContextVar[object]) -> list[object]:
    try:
        return [variable.get()]
    except LookupError:
        return []


def numpys_own_generator(_: object) -> list[object]:
    """The state behind `np.random.rand` and its like."""
    return [pickle.dumps(np.random.get_state(legacy=False))]


def settings_of_loggers(_: object) -> list[object]:
    """What has been set on the loggers that `logging.getLogger` hands out. One that it has only made has nothing."""
    import logging

    untouched = vars(logging.Logger("untouched"))
    state: list[object] = [logging.root.level]
    for logger in list(logging.root.manager.loggerDict.values()):
        if not isinstance(logger, logging.Logger):
            continue
        for name, value in vars(logger).items():
            if name not in ("name", "parent", "manager", "_cache") and value != untouched.get(name, UNSET):
                state += [name, *value] if isinstance(value, list) else [name, value]
    return state


def registered_subclasses(_: object) -> list[object]:
    """A number that changes whenever a class is registered with an abstract one."""
    return [abc.get_cache_token()]


def _exception(error: BaseException) -> list[object]:
    fields = [getattr(error, name, None) for name in dir(error) if not name.startswith("_") and name != "args"]
    return [*error.args, id(error.__traceback__), *(field for field in fields if not callable(field))]


def _referents(value: object) -> list[object]:
    """What an object refers to, for types that hold nothing else."""
    return [item for item in gc.get_referents(value) if item is not type(value)]


def _pickled(value: object) -> list[object]:
    """A type that can be pickled has promised that this is all of its state."""
    if hasattr(type(value), "__next__"):
        raise Unreadable
    try:
        return [pickle.dumps(value)]
    except Exception:
        raise Unreadable from None


_UNCHANGING = (
    *(*SCALARS, str, np.number, np.bool_, np.character, np.datetime64, re.Pattern, re.Match, struct.Struct),
    *(decimal.Decimal, datetime.date, datetime.time, datetime.timedelta, datetime.timezone),
    *(types.UnionType, types.MemberDescriptorType, types.GetSetDescriptorType),
)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()), types.MappingProxyType)
_READERS: Sequence[tuple[type | tuple[type, ...], Reader]] = (
    (_UNCHANGING, _nothing),
    ((types.SimpleNamespace, threading.local), _nothing),  # They have attributes, and nothing else.
    (OrderedDict, lambda value: [*OrderedDict.keys(value), *_items(value)]),
    (defaultdict, lambda value: [value.default_factory, *_items(value)]),
    (dict, _items),
    (list, list.copy),
    (tuple, lambda value: list(tuple.__iter__(value))),
    (set, lambda value: list(set.__iter__(value))),
    (frozenset, lambda value: list(frozenset.__iter__(value))),
    (deque, lambda value: list(deque.__iter__(value))),
    ((bytearray, memoryview), lambda value: [bytes(value)]),
    (np.void, lambda value: [value.tobytes()]),
    (np.generic, _nothing),
    (np.dtype, lambda dtype: list(dtype.names or ())),
    (slice, lambda value: [value.start, value.stop, value.step]),
    (types.GenericAlias, lambda alias: [alias.__origin__, *alias.__args__]),
    (_VIEWS, _referents),
    (types.MethodType, lambda method: [method.__func__, method.__self__]),
    ((staticmethod, classmethod), lambda method: [method.__func__]),
    (property, lambda value: [value.fget, value.fset, value.fdel]),
    (partial, lambda value: [value.func, *value.args, *_items(value.keywords)]),
    (ContextVar, _context_value),
    (weakref.ref, lambda reference: [reference()]),
    (BaseException, _exception),
    ((type(threading.Lock()), type(threading.RLock())), lambda lock: [repr(lock)]),
    ((io.StringIO, io.BytesIO), lambda file: [] if file.closed else [file.getvalue(), file.tell()]),
    (io.IOBase, _file),
    (ctypes._SimpleCData, lambda value: [bytes(value)]),
    (ctypes.Array, lambda value: [bytes(value)]),
)


def for_each_type(function: Callable[[type], _Result]) -> Callable[[type], _Result]:
    """Remember what a function of a class gives."""
    return lru_cache(maxsize=1024)(function)


@for_each_type
def keeps_caches(kind: type) -> bool:
    """Whether a library's objects keep caches in attributes, so that their private ones are not watched."""
    return any(short_name(base.__module__, base.__name__) in _KEEPING_CACHES for base in kind.__mro__)


@for_each_type
def is_compiled(kind: type) -> bool:
    """Whether a class comes from an extension, or at least adds state that is not in Python attributes."""
    if not kind.__flags__ & _HEAP_TYPE or kind.__flags__ & _IMMUTABLE_TYPE:
        return True
    if any(isinstance(member, _COMPILED_METHODS) and member.__objclass__ is kind for member in vars(kind).values()):
        return True
    base = kind.__base__ or object
    pointers = sum(isinstance(member, types.MemberDescriptorType) for member in vars(kind).values())
    for offset in ("__dictoffset__", "__weakrefoffset__"):
        if getattr(kind, offset) != getattr(base, offset) and (getattr(kind, offset) > 0 or kind.__itemsize__):
            pointers += 1
    return kind.__basicsize__ > base.__basicsize__ + pointers * _POINTER


@for_each_type
def reader_for(kind: type) -> Reader:
    """How to read what objects of a type hold besides their attributes."""
    compiled = [base for base in kind.__mro__ if is_compiled(base) and base.__basicsize__ > object.__basicsize__]
    if not compiled or kind.__module__ == "typing":
        return _nothing
    return next((reader for kinds, reader in _READERS if issubclass(kind, kinds)), _pickled)


def held_by(value: object, state: list[object]) -> list[object]:
    """The objects that can be reached through one whose state has been read."""
    return _referents(value) if reader_for(type(value)) is _pickled and callable(value) else state


@for_each_type
def _slots(kind: type) -> list[tuple[str, types.MemberDescriptorType]]:
    members = (item for base in reversed(kind.__mro__) if not is_compiled(base) for item in vars(base).items())
    return [(name, member) for name, member in members if isinstance(member, types.MemberDescriptorType)]


@for_each_type
def has_attributes(kind: type) -> bool:
    """Whether objects of a type have attributes of their own."""
    return bool(kind.__dictoffset__ or _slots(kind)) or issubclass(kind, threading.local)


def attributes_of(value: object) -> dict[str, object]:
    """A copy of an object's own attributes, read without running any of its code."""
    owner = threading.local if issubclass(type(value), threading.local) else object
    try:
        attributes = dict(owner.__getattribute__(value, "__dict__"))
    except AttributeError:
        attributes = {}
    for name, slot in _slots(type(value)):
        try:
            attributes[name] = slot.__get__(value)
        except AttributeError:
            continue
    return attributes


def same(a: object, b: object) -> bool:
    """Whether two values are one object, or equal numbers or strings of one type."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) in (int, str, bytes, range):
        return a == b
    return issubclass(type(a), float | complex | np.number) and repr(a) == repr(b)


def all_same(before: Sequence[object], after: Sequence[object]) -> bool:
    """Whether two readings of an object's state agree."""
    return len(before) == len(after) and (all(map(is_, before, after)) or all(map(same, before, after)))
