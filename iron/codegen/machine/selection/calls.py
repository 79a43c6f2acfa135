"""Selection of calls, and of a function's own arguments and results.

A value passes through a register that is pinned to its place only for the moment of the call. Coalescing removes the
copy wherever the value can stay there.
"""

from collections.abc import Sequence

from iron.codegen.machine.allocation.frame import stack_access
from iron.codegen.machine.code import DEFINE, USE, Code, Slice, StackSlot
from iron.codegen.machine.cycles import Called
from iron.codegen.machine.selection.addressing import BufferStart
from iron.codegen.machine.selection.builder import CodeBuilder, Scalar, chunks_of
from iron.codegen.machine.selection.convention import Kind, argument_places, kinds_of, result_places
from iron.codegen.machine.selection.scope import Scope
from iron.codegen.machine.symbols import LinkValue
from iron.ir import program as ir


def receive_arguments(scope: Scope) -> None:
    """At the start of a function, take its arguments from where the convention puts them."""
    function, convention = scope.function, scope.builder.target.convention
    results = result_places(convention, kinds_of(0, function.results))
    places = argument_places(convention, kinds_of(function.pointers, function.scalars), results, "incoming")
    registers = _receive(scope.builder, places)
    for number, start in enumerate(registers[: function.pointers]):
        scope.addressing.pointers[number] = BufferStart(start, f"pointer {number}", number)
    _name(scope, function.scalars, registers[function.pointers :])


def give_results(scope: Scope) -> None:
    """At the end of a function, put its results where the convention wants them."""
    results, builder = scope.function.results, scope.builder
    places = result_places(builder.target.convention, kinds_of(0, results))
    _pass(builder, [_passable(scope, result) for result in results], places)
    builder.emit("ret", "lr")


def call(scope: Scope, step: ir.Call) -> None:
    """Call another function of the core's program."""
    values = [scope.addressing.address(scope.builder, address) for address in step.pointers]
    values += [_passable(scope, operand) for operand in step.scalars]
    regions = tuple(scope.addressing.pointers[address.pointer].region for address in step.pointers)
    kinds = kinds_of(len(step.pointers), step.scalars)
    _jump(scope, Called(step.function, regions, step.source), values, kinds, step.results)


def call_external(scope: Scope, step: ir.ExternalCall) -> None:
    """Call a C++ kernel."""
    words: list[Scalar] = []
    kinds: list[Kind] = []
    regions = []
    for argument in step.arguments:
        if isinstance(argument, int):
            pointer = scope.addressing.pointers[argument]
            words.append(pointer.start)
            kinds.append("pointer")
            regions.append(pointer.region)
        else:
            words += [scope.scalar(word) for word in argument.words]
            kinds.append("word" if len(argument.words) == 1 else "two words")
    _jump(scope, Called(step.function, tuple(regions), step.source, external=True), words, kinds, ())


def _jump(
    scope: Scope, callee: Called, values: Sequence[Scalar], kinds: Sequence[Kind], results: Sequence[ir.Value]
) -> None:
    builder, convention = scope.builder, scope.builder.target.convention
    returned_in = result_places(convention, kinds_of(0, results))
    _pass(builder, values, argument_places(convention, kinds, returned_in, "outgoing"))
    builder.emit("jl", LinkValue("external" if callee.external else "function", callee.function)).step = callee
    builder.known.clear()
    scope.addressing.forget()
    _name(scope, results, _receive(builder, returned_in))


def _passable(scope: Scope, operand: ir.Operand) -> Scalar:
    if isinstance(operand, ir.Value) and operand.lanes > 1:
        return scope.in_vector(operand)
    return scope.scalar(operand)


def _name(scope: Scope, values: Sequence[ir.Value], registers: Sequence[Slice]) -> None:
    for value, register in zip(values, registers, strict=True):
        if value.lanes == 1:
            scope.scalars[value.name] = register
        else:
            scope.vectors[value.name] = chunks_of(register)[: value.nbytes // ir.CHUNK]


def _receive(builder: CodeBuilder, places: Sequence[str | StackSlot]) -> list[Slice]:
    """Take values from where the convention has them, into registers that can go anywhere."""
    pinned = {place: builder.pinned(place) for place in places if isinstance(place, str)}
    builder.items.append(Code(DEFINE, list(pinned.values())))
    received: dict[str | StackSlot, Slice] = {}
    for name, source in pinned.items():
        received[name] = builder.register(source.register.file, source.size)
        builder.move(received[name], source)
    for place in places:
        if isinstance(place, StackSlot):
            received[place] = builder.register("r")
            builder.items.append(stack_access(builder.target, "load", received[place], place))
    return [received[place] for place in places]


def _pass(builder: CodeBuilder, values: Sequence[Scalar], places: Sequence[str | StackSlot]) -> None:
    for value, place in zip(values, places, strict=True):
        if isinstance(place, StackSlot):
            builder.items.append(stack_access(builder.target, "store", builder.scalar(value), place))
    pinned = []
    for value, place in zip(values, places, strict=True):
        if isinstance(place, str):
            pinned.append(builder.pinned(place))
            builder.move(pinned[-1], value)
    builder.items.append(Code(USE, pinned))
