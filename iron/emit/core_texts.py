"""The cores' programs as text for aiecc: each main function as MLIR, and the functions that it calls as LLVM IR."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import PurePath
from string import Template
from typing import NamedTuple

from iron.codegen.cores import CompiledCore
from iron.codegen.llvm import selection as llvm
from iron.codegen.llvm.shielding import ZERO, ZERO_NAME, shielded
from iron.codegen.main_function import symbols
from iron.codegen.mlir import selection as mlir
from iron.codegen.mlir.types import buffer_type, element_type
from iron.device.tiles import Generation
from iron.emit.text import Identifiers, one_line, render
from iron.ir import program as ir
from iron.ir.diagnostics import DesignError
from iron.ir.kernel import Call, Kernel, Operand, walk
from iron.ir.physical import CoreImage

KERNELS_FILE = "kernels.ll"


class ExternalDeclaration(NamedTuple):
    """A C++ function, as MLIR declares it."""

    name: str
    types: tuple[str, ...]
    object: str
    """The file that aiecc is to link, beside the MLIR. Functions from one source with the same flags share it."""


def functions_of(kernels: Iterable[Kernel]) -> list[ExternalDeclaration]:
    """The C++ functions that some cores call. One that is called at several shapes is declared with the smallest."""
    calls: dict[str, list[tuple[Call, Kernel]]] = defaultdict(list)
    for kernel in dict.fromkeys(kernels):
        for call in (stmt for stmt in walk(kernel.body) if isinstance(stmt, Call)):
            calls[call.function.name].append((call, kernel))
            first, _ = calls[call.function.name][0]
            if _identity(call) != _identity(first):
                raise DesignError(
                    f"kernel {call.function.name!r} is declared in two different ways",
                    call.function.loc,
                    [(first.function.loc, "it is first declared here")],
                    "a name stands for one C function: its shapes and flags may differ, but not its file or its types",
                )
    names = Identifiers()
    object_of = cache(lambda source, text, flags: f"{names.new(PurePath(source).stem)}.o")
    functions = []
    for name, uses in calls.items():
        first = uses[0][0]
        types = tuple(_argument_type(uses, position) for position in range(len(first.args)))
        target = object_of(first.function.source, first.function.text, first.function.flags)
        functions.append(ExternalDeclaration(name, types, target))
    return functions


def _identity(call: Call) -> object:
    return call.function.source, [(isinstance(arg, Operand), arg.dtype) for arg in call.args]


def _argument_type(uses: Sequence[tuple[Call, Kernel]], position: int) -> str:
    arguments = [(call.args[position], kernel) for call, kernel in uses]
    sizes = [kernel.buffers[arg.ref.buffer].nbytes for arg, kernel in arguments if isinstance(arg, Operand)]
    dtype = arguments[0][0].dtype
    return buffer_type(min(sizes), dtype) if sizes else element_type(dtype)


class LinkedFunction(NamedTuple):
    """A function of `KERNELS_FILE`."""

    symbol: str
    types: tuple[str, ...] | None
    """Of its arguments in MLIR. None if no main function calls it."""
    code: ir.Function
    title: str

    @property
    def result_types(self) -> list[str]:
        return ["i32"] * len(self.code.results)


class CoreTexts:
    """Each distinct program is printed once, and each distinct function gets one symbol in the whole design."""

    def __init__(self, cores: Mapping[str, CompiledCore]) -> None:
        self._cores = cores
        self._linked: dict[tuple[object, ...], LinkedFunction] = {}
        self._declared = {each.name: each.types for each in functions_of(c.signature.kernel for c in cores.values())}
        programs = dict.fromkeys(core.program for core in cores.values())
        self._bodies = {program: self._template(program) for program in programs}

    @property
    def functions(self) -> list[LinkedFunction]:
        """Those that the MLIR must declare."""
        return [function for function in self._linked.values() if function.types is not None]

    def body(self, core: CoreImage, name_of: Callable[[object], str]) -> str:
        """The region of a core's `aie.core`. `name_of` gives the MLIR name of a buffer, a lock or a FIFO."""
        names = {symbol: name_of(thing) for symbol, thing in symbols(core).items()}
        return self._bodies[self._cores[core.name].program].substitute(names)

    def is_tight(self, core: CoreImage) -> bool:
        """Whether Peano's code might overrun the stack that was reserved for ours."""
        return core.stack < self._cores[core.name].peano_stack

    def kernel_files(self, generation: Generation) -> dict[str, bytes]:
        """What aiecc needs beside the MLIR to compile the cores, C++ kernels aside."""
        functions = [(each.symbol, each.title, llvm.select(each.code, generation)) for each in self._linked.values()]
        if not functions:
            return {}
        declarations = dict(entry for _, _, definition in functions for entry in definition.declarations.items())
        return {KERNELS_FILE: render("kernels.ll.j2", functions=functions, declarations=declarations).encode()}

    def _template(self, program: ir.CoreProgram) -> Template:
        def link(name: str, types: tuple[str, ...] | None) -> str:
            function = ZERO if name == ZERO_NAME else program.functions[name]
            origin = program.plan.origins.get(function)
            # MLIR has no pointers, so a statement's function needs a symbol for each set of buffer types.
            key = (function, types) if origin else (name,)
            if key not in self._linked:
                symbol, title = name, "A routine that cores share"
                if origin:
                    symbol = f"{name.partition('.')[0]}.{len(self._linked)}"
                    title = one_line(f"{PurePath(origin[0]).name}:{origin[1]}")
                code = shielded(function)
                self._linked[key] = LinkedFunction(llvm.PREFIX + symbol, types, code, title)
                for call in (step for step in ir.walk(code.body) if isinstance(step, ir.Call)):
                    link(call.function, None)
            elif types is not None:
                self._linked[key] = self._linked[key]._replace(types=types)
            return self._linked[key].symbol

        return Template(render("core.mlir.j2", lines=mlir.select(shielded(program.main), link, self._declared)))
