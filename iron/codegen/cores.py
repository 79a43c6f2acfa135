"""Compiling one core: from its signature to its program and its machine code, within its tile's limits.

The size of the code and of the stack are read from the code. A core that does not fit is compiled again in a smaller
form, and only then refused.
"""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from math import ceil
from typing import Literal, NamedTuple

from msgspec import Struct

from iron.codegen.llvm.pressure import stack_needed
from iron.codegen.machine.core import KERNELS, MAIN, CoreCode, Style, compile_core, compile_function
from iron.codegen.machine.cycles import Called, walk
from iron.codegen.machine.objects.linking import LinkedObjects, link_objects
from iron.codegen.main_function import core_program, function_names
from iron.codegen.plan import plan
from iron.codegen.vector.vectorise import TARGETS, size
from iron.device.tiles import PROGRAM_BYTES, STACK_BYTES, Generation
from iron.ir.diagnostics import DesignError, Loc
from iron.ir.graph import CoreNode
from iron.ir.kernel import External, Kernel, externals
from iron.ir.physical import CoreSignature
from iron.ir.program import CoreProgram, Function

Kernels = Literal["aie2", "peano"]
"""Whose machine code an image holds: ours, for both AIE2 and AIE2P, or Peano's."""

LEAST_STACK = 64
"""aiecc refuses a core without one, even if its code uses none."""
CALLER_STACK = 256
"""What a main function may need around a function whose own need is known."""
_PEANO_MARGIN = 1.5
"""Its register allocator is not ours. A build with AMD's tools checks the frames that it really makes."""
_TYPICAL_BYTES = 5
"""Long programs take at least this much code for each instruction of the IR."""
_LARGEST_SHOWN = 5
_MOST_FAVOURED = 16


class CoreOptions(NamedTuple):
    """How the cores of a design are compiled."""

    generation: Generation
    kernels: Kernels
    style: Style


class CompiledCore(Struct, frozen=True, eq=False):
    """Shared by all the cores of one signature."""

    signature: CoreSignature
    program: CoreProgram
    code: CoreCode
    """Ours. Where Peano makes the image, the profile takes it as the estimate of Peano's."""
    stack: int
    """The bytes that the image's code needs, or that the user asked for."""
    peano_stack: int
    """An estimate for Peano's code. It is reserved too where there is room, so that aiecc can build from the MLIR."""


def compile_core_of(core: CoreNode, signature: CoreSignature, backend: CoreOptions) -> CompiledCore:
    """The fastest form of a core that fits its program memory, and its stack if the user has set one."""
    compiled = _smallest_needed(signature, backend, core.stack)
    if backend.kernels == "aie2" and compiled.code.size > PROGRAM_BYTES:
        raise _too_much_code(core, compiled)
    deepest = max(externals(core.kernel), key=lambda function: function.stack or 0, default=None)
    if core.stack is not None and deepest and (deepest.stack or 0) > core.stack:
        raise DesignError(
            f"kernel {deepest.name!r} needs {deepest.stack} bytes of stack, but core {core.name!r} has {core.stack}",
            core.loc,
            [(deepest.loc, "the kernel is declared here")],
            "raise stack=, or leave it out",
        )
    for function in externals(core.kernel) if compiled.code.objects else ():
        _check_declared_stack(function, compiled.code)
    if backend.kernels == "aie2" and (needed := _own_stack(core.kernel, compiled.code)) > compiled.stack:
        message = f"the code of core {core.name!r} needs {needed} bytes of stack, but it has {core.stack}"
        raise DesignError(message, core.loc, hint="raise stack=, or leave it out")
    return compiled


def _check_declared_stack(function: External, code: CoreCode) -> None:
    use = code.stack_of(function.name)
    if function.stack is not None and use.nbytes > function.stack:
        raise DesignError(
            f"kernel {function.name!r} declares stack={function.stack}, but its code needs {use.nbytes} bytes",
            function.loc,
            [(None, f"{called.frame} for {called.name}") for called in use.chain],
            f"write stack={use.nbytes}, or leave it out",
        )


def _own_stack(kernel: Kernel, code: CoreCode) -> int:
    """What our own image needs. Where the code of a C++ kernel sets no bound, its declaration is believed."""
    needs = [code.stack]
    for function in externals(kernel) if code.objects else ():
        use = code.stack_of(function.name)
        believed = (function.stack or STACK_BYTES) if use.doubt else 0
        needs.append(code.routines[MAIN].frame + max(use.nbytes, believed))
    return max(needs)


def _objects_of(kernel: Kernel) -> LinkedObjects | None:
    functions = tuple(externals(kernel))
    return link_objects(functions) if functions and all(function.object_file for function in functions) else None


@lru_cache(maxsize=256)
def _smallest_needed(signature: CoreSignature, backend: CoreOptions, pinned: int | None) -> CompiledCore:
    """The first form whose code fits, or else the last. One that is plainly too long is not even scheduled."""
    for program, style, is_last in _forms(signature, backend, pinned):
        if is_last or _TYPICAL_BYTES * sum(map(size, [program.main, *program.functions.values()])) <= PROGRAM_BYTES:
            code = compile_core(program, backend.generation, style, _objects_of(signature.kernel))
            if code.size <= PROGRAM_BYTES:
                break
    if style != backend.style and code.size <= PROGRAM_BYTES:
        favoured = _busiest_that_fit(program, code, backend)
        code = compile_core(program, backend.generation, style, code.objects, favoured)
    return _with_stack(signature, program, code, backend, pinned)


def _busiest_that_fit(program: CoreProgram, compact: CoreCode, backend: CoreOptions) -> list[str]:
    """The functions whose fast code the room beside the compact program is best spent on."""
    cycles: Counter[str] = Counter()
    for step, times in walk(compact.routines[MAIN].timeline):
        if isinstance(step, Called) and not step.external:
            cycles[step.function] += times * compact.routines[step.function].cycles
    room, names = PROGRAM_BYTES - compact.size, []
    for name, _ in cycles.most_common(_MOST_FAVOURED):
        fast = compile_function(program.functions[name], backend.generation, backend.style)
        if (growth := fast.size - compact.routines[name].size) <= room:
            room -= growth
            names.append(name)
    return names


def _forms(
    signature: CoreSignature, backend: CoreOptions, pinned: int | None
) -> Iterator[tuple[CoreProgram, Style, bool]]:
    """From the fastest to the smallest: shorter prologues first, and last shared functions that unroll less."""
    target, short = TARGETS[backend.generation], backend.style._replace(compact=True)
    objects = _objects_of(signature.kernel)
    runtime = objects.runtime if objects else ()
    for compact, style in ((False, backend.style), (False, short), (True, short)):
        objection = None if pinned is None else _StackLimit(backend._replace(style=style), pinned)
        planned = plan(signature.kernel, target, compact, objection)
        yield core_program(signature, planned, target, runtime), style, compact


class _StackLimit(NamedTuple):
    """Under a stack that the user has set, a statement whose vector code might overrun it stays scalar."""

    backend: CoreOptions
    stack: int

    def __call__(self, function: Function) -> str | None:
        generation, kernels, style = self.backend
        if kernels == "peano":
            needed = stack_needed(function)
        else:
            frame = compile_function(function, generation, style).stack
            needed = frame and frame + CALLER_STACK
        return f"its vector code needs @core(stack={needed}) or more" if needed > self.stack else None


def _with_stack(
    signature: CoreSignature, program: CoreProgram, code: CoreCode, backend: CoreOptions, pinned: int | None
) -> CompiledCore:
    if pinned is not None:
        return CompiledCore(signature, program, code, pinned, pinned)
    declared = [(function.stack or 0) + CALLER_STACK for function in externals(signature.kernel)]
    own = _own_stack(signature.kernel, code)
    spilled = max(own, *(routine.peano_frame for routine in code.routines.values()))
    for_peano = max(STACK_BYTES, ceil(_PEANO_MARGIN * spilled), *declared)
    needed = max(own, LEAST_STACK) if backend.kernels == "aie2" else for_peano
    return CompiledCore(signature, program, code, needed, for_peano)


def _too_much_code(core: CoreNode, compiled: CompiledCore) -> DesignError:
    routines, planned = compiled.code.routines, compiled.program.plan
    by_line: Counter[Loc] = Counter()
    for function, name in function_names(planned).items():
        if name in routines:
            by_line[planned.origins[function]] += routines[name].size
    notes = [(loc, f"{size} bytes for this statement") for loc, size in by_line.most_common(_LARGEST_SHOWN)]
    rest = compiled.code.size - by_line.total()
    if compiled.code.objects:
        notes.append((externals(core.kernel)[0].loc, f"{routines[KERNELS].size} bytes for its C++ kernels"))
        rest -= routines[KERNELS].size
    notes.append((core.loc, f"{rest} bytes for its loops, locks, scalars and calls"))
    return DesignError(
        f"the program of core {core.name!r} needs {compiled.code.size} bytes of {PROGRAM_BYTES}",
        core.loc,
        notes,
        "spread the work over more cores; and Python's range() copies its body for every trip, "
        "where iron.range() keeps it a loop",
    )
