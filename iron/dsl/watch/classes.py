"""Which methods of a class may run although no code names them."""

import inspect
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import NamedTuple

from iron.dsl.bytecode import attributes_stored
from iron.dsl.watch.contents import for_each_type, is_compiled, keeps_caches
from iron.dsl.watch.trust import OUTSIDE_METHODS, is_trusted, is_users_file, short_name
from iron.dsl.watch.usage import usage_of

_LANGUAGE = ("iron.dsl.", "iron.design")
CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__", "__init_subclass__", "__set_name__"})
_DESCRIPTIONS = frozenset(
    {"__repr__", "__str__", "__eq__", "__hash__", "__dir__", "__del__", "__reduce__", "__reduce_ex__"}
    | {"__getstate__", "__setstate__", "__copy__", "__deepcopy__", "__annotate_func__"}
)
_OF_A_DATACLASS = frozenset({"__repr__", "__eq__", "__hash__", "__lt__", "__le__", "__gt__", "__ge__"})
_PROTOCOLS = frozenset(
    {"read", "readline", "write", "flush", "keys", "items", "_missing_", "_member_map_", "_value_", "__origin__"}
    | {"sum", "prod", "mean", "std", "var", "max", "min", "any", "all", "argmax", "argmin", "clip", "round", "take"}
)
"""What the trusted libraries ask other people's objects for by name."""


class Lineage(NamedTuple):
    """A class and its bases."""

    searched: tuple[type, ...]
    """Those that are written in Python and not trusted."""
    compiled: tuple[type, ...]
    """Those that are compiled and not trusted."""
    implied: frozenset[str]
    """The attributes that the library code among them uses, which is not searched."""
    outside_methods: frozenset[str]


@for_each_type
def is_trusted_class(kind: type) -> bool:
    """Whether a class comes from a trusted library."""
    if is_compiled(kind):
        return is_trusted(kind.__module__, kind.__name__)
    module = _home_of(kind)
    return module is not None and is_trusted(kind.__module__, kind.__name__, vars(module).get("__file__"))


def is_users_class(kind: type) -> bool:
    """Whether a class is the user's, or from a library that is written with iron."""
    module = _home_of(kind)
    if module is None or "iron" in vars(module):
        return True
    file = vars(module).get("__file__")
    return is_users_file(file) if file else kind.__module__ not in sys.builtin_module_names


def _home_of(kind: type) -> ModuleType | None:
    """The module that has a class. One that `types.new_class` or its like made names a module that does not."""
    module = sys.modules.get(kind.__module__)
    return module if module and vars(module).get(kind.__name__) is kind else None


@for_each_type
def family_of(kind: type) -> Lineage:
    """Sort the bases of a class by how they are checked."""
    searched: list[type] = []
    compiled: list[type] = []
    outside: set[str] = set()
    library_methods: list[tuple[str, FunctionType]] = []
    entries: set[str] = set()
    for base in kind.__mro__:
        outside |= OUTSIDE_METHODS.get(short_name(base.__module__, base.__name__), set())
        trusted = is_trusted_class(base) or is_trusted_class(kind)
        if not trusted and is_compiled(base):
            compiled.append(base)
        elif not trusted:
            searched.append(base)
        if base.__module__.partition(".")[0] != "iron" and (trusted or not is_users_class(base)):
            library_methods += _methods(base)
            entries.update(name for name, _ in _methods(base) if trusted or _is_special(name))
    used = set() if keeps_caches(kind) else _attributes_used(library_methods, entries - CONSTRUCTORS - _DESCRIPTIONS)
    return Lineage(tuple(searched), tuple(compiled), _PROTOCOLS | used, frozenset(outside))


def _attributes_used(methods: list[tuple[str, FunctionType]], entries: set[str]) -> set[str]:
    """The ordinary attributes that the methods named in `entries` use, and the other methods that they lead to."""
    used: set[str] = set()
    while entries:
        found: set[str] = set()
        for name, function in methods:
            if name in entries:
                usage = usage_of(function.__code__)
                found |= usage.attributes | (usage.strings if name == "__getattr__" else set())
        entries = {name for name in found - used if not _is_special(name)}
        used |= entries
    return used


def implied_in(base: type, family: Lineage) -> frozenset[str]:
    """What library code may take from one class of a family: the user's methods, and anybody's data."""
    return family.implied if is_users_class(base) else family.implied - {name for name, _ in _methods(base)}


@for_each_type
def irons_attributes(kind: type) -> frozenset[str]:
    """The attributes that the language itself keeps on objects of a class, and that tracing is meant to change."""
    own: set[str] = set()
    for base in kind.__mro__:
        if base.__module__.startswith(_LANGUAGE):
            own.update(vars(base).get("__slots__", ()))
            own.update(*(attributes_stored(inspect.unwrap(method).__code__) for _, method in _methods(base)))
    return frozenset(own)


def is_bare_part(value: object) -> bool:
    """Whether an object is one of the language's own, to which the user has added no attribute."""
    if not type(value).__module__.startswith(_LANGUAGE) or isinstance(value, list):
        return False
    return irons_attributes(type(value)).issuperset(getattr(value, "__dict__", ()))


def _methods(kind: type) -> Iterator[tuple[str, FunctionType]]:
    for name, member in vars(kind).items():
        function = getattr(member, "fget", member) if hasattr(type(member), "fget") else member
        if isinstance(function, FunctionType):
            yield name, function


def special_methods(kind: type, *, called: bool) -> Iterator[tuple[str, object]]:
    """The methods of one class that operators and built-in functions call, leaving out its constructors.

    Of a library's class, only those that make its objects `called` or advanced. What the rest do to the object is seen
    through `Lineage.implied`.
    """
    users = is_users_class(kind)
    for name, member in vars(kind).items():
        if not _is_special(name) or name in CONSTRUCTORS or not (callable(member) or hasattr(type(member), "__get__")):
            continue
        if users:
            if not _is_generated(kind, name, member):
                yield name, member
        elif called and name in ("__call__", "__next__"):
            yield name, member


def _is_generated(kind: type, name: str, member: object) -> bool:
    """Whether a library wrote a method, such as a dataclass's `__repr__`, which names every field but only reads."""
    if name in ("__annotate_func__", "__signature__"):
        return True
    if name not in _OF_A_DATACLASS or not isinstance(member, FunctionType):
        return False
    filename = inspect.unwrap(member).__code__.co_filename
    return bool(filename.startswith("<attrs ") or (filename == "<string>" and "__dataclass_fields__" in vars(kind)))


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")
