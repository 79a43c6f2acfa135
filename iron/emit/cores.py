"""The cores of a design, and the functions that they call, as a template takes them."""

from collections.abc import Callable, Container, Iterable, Mapping
from functools import cache
from math import prod
from pathlib import PurePath
from string import Template
from typing import NamedTuple

from iron.codegen.program import Calls, Signature, argument_types, core_program, signature_of, symbols, vector_types
from iron.codegen.vector.plan import Plan, plan
from iron.codegen.vector.vectorise import FEWEST_ELEMENTS, TARGETS
from iron.emit.text import Identifiers, one_line, render
from iron.ir import program as ir
from iron.ir.diagnostics import DesignError, Loc
from iron.ir.kernel import Call, External, Kernel, walk
from iron.ir.physical import CoreImage, PhysicalDesign

KERNELS_FILE = "kernels.ll"


class Function(NamedTuple):
    name: str
    types: tuple[str, ...]
    object: str
    """The file that aiecc is to link, beside the MLIR. Functions from one source with the same flags share it."""


def functions_of(kernels: Iterable[Kernel]) -> list[Function]:
    declared: dict[str, tuple[Function, External]] = {}
    names = Identifiers()
    object_of = cache(lambda source, flags: f"{names.new(PurePath(source).stem)}.o")
    for kernel in dict.fromkeys(kernels):
        for call in (stmt for stmt in walk(kernel.body) if isinstance(stmt, Call)):
            target = object_of(call.function.source, call.function.flags)
            function = Function(call.function.name, argument_types(call, kernel), target)
            first, origin = declared.setdefault(function.name, (function, call.function))
            if first != function:
                notes = [(origin.loc, "it is first declared here")]
                raise DesignError(
                    f"kernel {function.name!r} is declared in two different ways", call.function.loc, notes
                )
    return [function for function, _ in declared.values()]


class VectorFunction(NamedTuple):
    name: str
    types: tuple[str, ...]
    code: ir.Function
    loc: Loc
    """Of the first statement that uses it."""


def _plans(design: PhysicalDesign) -> dict[Kernel, Plan]:
    stacks: dict[Kernel, int] = {}
    for core in design.cores.values():
        stacks[core.kernel] = min(stacks.get(core.kernel, core.stack), core.stack)
    target = TARGETS[design.graph.device.generation]
    return {kernel: plan(kernel, target, stack) for kernel, stack in stacks.items()}


def vector_calls(design: PhysicalDesign) -> tuple[list[VectorFunction], dict[Kernel, Calls]]:
    """The distinct functions in `KERNELS_FILE`, and where each kernel calls them."""
    functions: dict[object, VectorFunction] = {}
    calls: dict[Kernel, Calls] = {}
    for kernel, planned in _plans(design).items():
        named = calls[kernel] = {}
        for stmt, call in planned.calls.items():
            # No name of a user's can have a dot in it.
            new = VectorFunction(f"iron.vector.{len(functions)}", vector_types(call, kernel), call.function, stmt.loc)
            named[stmt] = functions.setdefault((new.types, new.code), new).name, call
    return list(functions.values()), calls


def scalar_statements(design: PhysicalDesign) -> list[str]:
    """Each assignment to a tile that runs one element at a time, with its line and the reason."""
    left = [(store, why) for planned in _plans(design).values() for store, why in planned.scalar.items()]
    notes = (f"{store.loc}: not vectorised: {why}" for store, why in left if prod(store.dest.shape) >= FEWEST_ELEMENTS)
    return list(dict.fromkeys(notes))


def kernel_files(design: PhysicalDesign, elsewhere: Container[str] = ()) -> dict[str, bytes]:
    """What aiecc needs beside the MLIR to compile the cores, external kernels and the functions `elsewhere` aside."""
    from iron.codegen.llvm.selection import select

    functions = [
        (name, one_line(f"{PurePath(loc[0]).name}:{loc[1]}"), select(code, design.graph.device.generation))
        for name, _, code, loc in vector_calls(design)[0]
        if name not in elsewhere
    ]
    if not functions:
        return {}
    declarations = dict(entry for _, _, definition in functions for entry in definition.declarations.items())
    return {KERNELS_FILE: render("kernels.ll.j2", functions=functions, declarations=declarations).encode()}


def body_writer(name_of: Callable[[object], str], calls: Mapping[Kernel, Calls]) -> Callable[[CoreImage], str]:
    """Each distinct program is lowered once. Whatever is not among the `calls` becomes scalar loops."""

    @cache
    def template(signature: Signature) -> Template:
        instructions = core_program(signature, calls[signature.kernel])
        return Template(render("core.mlir.j2", instructions=instructions))

    return lambda core: template(signature_of(core)).substitute({k: name_of(v) for k, v in symbols(core).items()})
