"""What is remembered about each thing that a block can reach, so as to tell afterwards whether it has changed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from functools import cached_property, partial
from inspect import getattr_static
from operator import is_
from types import CellType, ModuleType
from typing import Any, NamedTuple

from iron.dsl.watch.caches import is_intact
from iron.dsl.watch.contents import UNSET, Reader, Unreadable, all_same, attributes_of, same
from iron.dsl.watch.trust import is_users_file
from iron.dsl.watch.usage import Mentions

_MAKES_NAMES = frozenset({"dir", "chr", "decode", "join", "lower", "upper", "replace", "strip", "split"})
"""With these, `getattr` may be given a name that no string in reach begins."""


class AccessPath(NamedTuple):
    """How a block gets to something: the variable that it starts from, and the last name on the way."""

    variable: str
    name: str


class HeldContents:
    """What a container, an array or a compiled object holds."""

    def __init__(self, value: object, read: Reader, route: AccessPath) -> None:
        self._value, self._read, self.route = value, read, route
        self.before = read(value)

    def has_changed(self) -> bool:
        """Whether it reads differently now, or can no longer be read."""
        try:
            return not all_same(self.before, self._read(self._value))
        except Unreadable:
            return True


class SharedVariable:
    """A variable that a function shares with others: one of its module's, or one of an enclosing function's."""

    def __init__(self, home: CellType | Mapping[str, object], route: AccessPath) -> None:
        self._home, self.route = home, route
        self.before = self.value()

    def value(self) -> object:
        """What the variable holds now, or `UNSET`."""
        if not isinstance(self._home, CellType):
            return resolved(self._home.get(self.route.name, UNSET))
        try:
            return self._home.cell_contents
        except ValueError:
            return UNSET


class Owner(Enum):
    """The kinds of thing that have attributes."""

    MODULE = "module"
    CLASS = "class"
    OBJECT = "object"


class Attributes:
    """The attributes of a module, a class or an object. They are followed as their names turn up in code."""

    def __init__(self, owner: Any, kind: Owner, route: AccessPath, implied: frozenset[str] = frozenset()) -> None:
        self.owner, self.kind, self.route = owner, kind, route
        self.implied = implied
        """Names that are used by code that is not searched."""
        self.before = self._read()
        self.aliases: set[str | None] = set()
        """For a module: the names by which code asks it for attributes, and None if it may go by any name."""
        self.followed: set[tuple[str, bool]] = set()
        """Each name, with whether it was followed as a value that is handled."""

    def _read(self) -> dict[str, object]:
        if self.kind is Owner.MODULE:
            return dict.copy(self.owner)
        if self.kind is Owner.CLASS:
            # `_abc_impl` is a cache of isinstance.
            return dict(vars(self.owner), __name__=self.owner.__name__, _abc_impl=None)
        return attributes_of(self.owner) | {"__class__": type(self.owner)}

    def asked_for_by_strings(self, usage: Mentions) -> set[str]:
        """The attributes that `getattr` may be given: all data, and code that some string begins to name."""
        pieces = {piece for string in usage.strings for piece in string.split(".") if piece.isidentifier()}
        names = {name for name in self.before if isinstance(name, str)}
        asked = names & pieces
        if self.kind is Owner.MODULE and not is_users_file(self.owner.get("__file__", "<none>")):
            return asked
        prefixes = tuple(piece for piece in pieces if len(piece) > 1)
        makes_names = not _MAKES_NAMES.isdisjoint(usage.handled)
        for name in names:
            if not name.startswith("__") and (makes_names or name.startswith(prefixes) or self._is_data(name)):
                asked.add(name)
        return asked

    def _is_data(self, name: str) -> bool:
        if self.kind is not Owner.CLASS:
            return self.kind is Owner.OBJECT
        value = self.before[name]
        return not (name.startswith("_") or callable(value) or hasattr(type(value), "__get__"))

    def changed_name(self, matters: Callable[[str], bool]) -> str | None:
        """An attribute that `matters` and has changed, other than by a lazy import or by filling a cache."""
        before, after = self.before, self._read()
        if all(map(is_, before.values(), after.values())) and list(before) == list(after):
            return None
        for name in before | after:
            old, new = before.get(name, UNSET), after.get(name, UNSET)
            if not matters(name) or same(resolved(old), new):
                continue
            if old is UNSET and (self._was_imported(name, new) or self._was_cached(name, new)):
                continue
            return name
        return None

    def _was_imported(self, name: str, value: object) -> bool:
        return self.kind is Owner.MODULE and isinstance(value, ModuleType)

    def _was_cached(self, name: str, value: object) -> bool:
        if self.kind is not Owner.OBJECT:
            return name.startswith("__")  # Python keeps annotations, the names of slots and past warnings so.
        maker = getattr_static(type(self.owner), name, None)
        return isinstance(maker, cached_property) and is_intact(value, partial(maker.func, self.owner))


def resolved(value: Any) -> object:
    """The value, or what it stands for if it is the placeholder of a `lazy import`."""
    return value.resolve() if type(value).__name__ == "lazy_import" else value
