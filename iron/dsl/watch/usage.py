"""The names that a piece of code uses. It can reach nothing but through them."""

from collections.abc import Iterable
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from msgspec import Struct, field

from iron.dsl.bytecode import ATTRIBUTE_LOADS, ATTRIBUTE_STORES, FILLERS, GLOBAL_ACCESSES, Listing, listing_of

_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")


class Import(NamedTuple):
    """An import statement."""

    module: str
    level: int
    """How many dots a relative import starts with."""


class Mentions(Struct):
    """What some instructions mention, together with the functions and classes that they define."""

    variables: dict[str, None] = field(default_factory=dict)
    """Those of the code itself that they read or write, in order."""
    globals: dict[str, None] = field(default_factory=dict)
    attributes: set[str] = field(default_factory=set)
    stored_attributes: set[str] = field(default_factory=set)
    selections: set[tuple[str, str]] = field(default_factory=set)
    """Each variable or attribute that is asked for an attribute, with that attribute: ("np", "sum")."""
    handled: set[str] = field(default_factory=set)
    """Variables and attributes whose value may be called or passed on, and not only asked for an attribute."""
    first_arguments: set[tuple[str, object]] = field(default_factory=set)
    """Each name that is handled, with the constant that follows it, or None: the seed in `default_rng(1)`."""
    strings: set[str] = field(default_factory=set)
    imports: set[Import] = field(default_factory=set)
    catches: bool = False
    """Whether any of them is in a `try`."""
    catches_all: bool = False
    """Whether that `try` has an `except` without a class."""

    def include(self, other: "Mentions") -> None:
        """Add what other code mentions, but for its own variables."""
        self.globals |= other.globals
        self.attributes |= other.attributes
        self.stored_attributes |= other.stored_attributes
        self.selections |= other.selections
        self.handled |= other.handled
        self.first_arguments |= other.first_arguments
        self.strings |= other.strings
        self.imports |= other.imports
        self.catches |= other.catches
        self.catches_all |= other.catches_all

    def mentions(self, words: frozenset[str]) -> bool:
        """Whether any of the words is among the attributes or the strings."""
        return not (words.isdisjoint(self.attributes) and words.isdisjoint(self.strings))

    def uses_attribute(self, *names: str) -> bool:
        """Whether any of these is among the attributes."""
        return not self.attributes.isdisjoint(names)

    def first_arguments_of(self, function: str) -> list[object]:
        """The constant that each call of a function starts with, or None where that is something else."""
        return [argument for name, argument in self.first_arguments if name == function] or [None]


@lru_cache(maxsize=1024)
def usage_of(code: CodeType) -> Mentions:
    """The usage of a whole function."""
    listing = listing_of(code)
    return _usage(listing, range(len(listing.ops)))


@lru_cache(maxsize=512)
def usage_of_block(listing: Listing, entry: int) -> tuple[frozenset[int], Mentions]:
    """The instructions of the block that starts at a position, and their usage."""
    body = listing.body_of(entry)
    return body, _usage(listing, sorted(body))


def _usage(listing: Listing, positions: Iterable[int]) -> Mentions:
    usage = Mentions()
    for position in positions:
        op, accesses = listing.ops[position], listing.accesses[position]
        usage.catches |= listing.catches(position)
        usage.catches_all |= listing.catches_all(position)
        for number, (kind, name) in enumerate(accesses, 1):
            usage.variables[name] = None
            if op.opname.endswith(GLOBAL_ACCESSES):
                usage.globals[name] = None
            if kind == "LOAD":
                _note_load(usage, name, listing, position if number == len(accesses) else None)
        if _is_super_init(listing, position):
            continue  # Whatever reaches a constructor reaches those of its bases. Other classes' stay out of it.
        if op.opname in ATTRIBUTE_LOADS:
            usage.attributes.add(op.argval)
            _note_load(usage, op.argval, listing, position)
        elif op.opname in ATTRIBUTE_STORES:
            usage.attributes.add(op.argval)
            usage.stored_attributes.add(op.argval)
        elif op.opname == "IMPORT_NAME":
            earlier = [each for each in listing.ops[max(position - 6, 0) : position] if each.opname not in FILLERS]
            usage.imports.add(Import(op.argval, earlier[-2].argval))
        elif op.opname == "MATCH_CLASS":
            usage.attributes |= {"__dict__", "__match_args__"}  # It reads attributes that no instruction names.
        elif op.opname in _CONSTANTS:
            _note_constant(usage, op.argval)
    return usage


def _is_super_init(listing: Listing, position: int) -> bool:
    """Whether an instruction is the last of `super().__init__` in a constructor."""
    if listing.code.co_name != "__init__" or listing.ops[position].argval != "__init__":
        return False
    return any(op.argval == "super" for op in listing.ops[max(position - 3, 0) : position])


def _note_load(usage: Mentions, name: str, listing: Listing, position: int | None) -> None:
    """Note what happens to a value next. Without a position, the same instruction goes on to load another."""
    following = [] if position is None else listing.ops[position + 1 : position + 6]
    following = [op for op in following if op.opname not in (*FILLERS, "PUSH_NULL")]
    if following and following[0].opname in ("LOAD_ATTR", "LOAD_METHOD", *ATTRIBUTE_STORES):
        usage.selections.add((name, following[0].argval))
        return
    usage.handled.add(name)
    argument = following[0].argval if following and following[0].opname in _CONSTANTS else None
    usage.first_arguments.add((name, argument if isinstance(argument, int | str) else None))


def _note_constant(usage: Mentions, constant: object) -> None:
    if isinstance(constant, str):
        usage.strings.add(constant)
    elif isinstance(constant, tuple | frozenset):
        for item in constant:
            _note_constant(usage, item)
    elif isinstance(constant, CodeType):
        usage.include(usage_of(constant))
