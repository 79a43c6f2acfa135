"""Routines: operations too long to write out at each use, which a core's functions share by name."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from inspect import signature

from iron.codegen.scalar.words import Word, WordWriter
from iron.ir.program import Function, VectorUnit

Definition = Callable[..., Sequence[Word]]
MAKERS: dict[str, Callable[[VectorUnit], Function]] = {}
"""For each routine, what makes its function."""


def define(name: str, definition: Definition) -> None:
    """Make a routine of a function on words."""

    def make(target: VectorUnit) -> Function:
        writer = WordWriter()
        arguments = tuple(writer.fresh() for _ in signature(definition).parameters)
        returned = tuple(writer.value(word) for word in definition(*(Word(writer, arg) for arg in arguments)))
        return Function(0, arguments, None, writer.finish(returned), ordered=False, results=returned)

    MAKERS[name] = make


def routine(results: int = 1) -> Callable[[Definition], Definition]:
    """Turns a function on words into a routine. Calling it then writes a call, or with constants gives constants."""

    def register(definition: Definition) -> Definition:
        name = definition.__name__.strip("_")
        define(name, definition)

        @wraps(definition)
        def call(*args: Word) -> Sequence[Word]:
            if all(arg.constant is not None for arg in args):
                return definition(*args)
            return args[0].writer.call(name, args, results)

        return call

    return register


@cache
def function_of(name: str, target: VectorUnit) -> Function:
    """The body of a run-time routine, by its name."""
    return MAKERS[name](target)
