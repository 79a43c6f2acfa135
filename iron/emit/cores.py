"""The cores' programs as text for aiecc: each main function as MLIR, and the functions that it calls as LLVM IR."""

from collections.abc import Callable, Iterable, Mapping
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
from iron.ir.kernel import Call, External, Kernel, Operand, walk
from iron.ir.physical import CoreImage

KERNELS_FILE = "kernels.ll"


class Function(NamedTuple):
    """A C++ function, as MLIR declares it."""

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
            function = Function(call.function.name, _argument_types(call, kernel), target)
            first, origin = declared.setdefault(function.name, (function, call.function))
            if first != function:
                notes = [(origin.loc, "it is first declared here")]
                raise DesignError(
                    f"kernel {function.name!r} is declared in two different ways", call.function.loc, notes
                )
    return [function for function, _ in declared.values()]


def _argument_types(call: Call, kernel: Kernel) -> tuple[str, ...]:
    def type_of(buffer: int) -> str:
        return buffer_type(kernel.buffers[buffer].nbytes, kernel.buffers[buffer].dtype)

    return tuple(type_of(arg.ref.buffer) if isinstance(arg, Operand) else element_type(arg.dtype) for arg in call.args)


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

        return Template(render("core.mlir.j2", lines=mlir.select(shielded(program.main), link)))
