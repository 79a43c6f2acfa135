"""What the compiler's own AIE2 back end makes of a design: assembly for Peano's assembler, and an account of it."""

from pathlib import PurePath
from types import SimpleNamespace as Row

from iron.codegen.machine.routine import LoopReport, Routine, compile_function
from iron.device.tiles import NPU1, PROGRAM_BYTES
from iron.emit.cores import vector_calls
from iron.emit.text import one_line, render
from iron.ir.diagnostics import DesignError
from iron.ir.physical import PhysicalDesign
from iron.ir.program import Unsupported
from iron.lowering.fit.budget import CALLER_STACK

SOURCE_FILE, OBJECT_FILE = "kernels.aie2.s", "kernels.aie2.o"


def _compiled(design: PhysicalDesign) -> tuple[dict[str, Routine], dict[str, str]]:
    """By the name of each vector function: its routine, or else why it has none."""
    functions, calls = vector_calls(design)
    stacks: dict[str, int] = {}
    for core in sorted(design.cores.values(), key=lambda core: -core.stack):
        stacks.update((name, core.stack) for name, _ in calls[core.kernel].values())
    routines, refusals = {}, {}
    for function in functions:
        try:
            routine = compile_function(function.code, design.interleave)
            if routine.stack and (need := routine.stack + CALLER_STACK) > stacks[function.name]:
                raise Unsupported(f"it needs @core(stack={need}) or more")
            routines[function.name] = routine
        except Unsupported as reason:
            refusals[function.name] = str(reason)
    return routines, refusals


def own_routines(design: PhysicalDesign) -> dict[str, Routine]:
    """The functions that are linked from `OBJECT_FILE`, checked against each core's program memory."""
    if not design.own_kernels:
        return {}
    routines, calls = _compiled(design)[0], vector_calls(design)[1]
    for core in design.cores.values():
        used = {name for name, _ in calls[core.kernel].values() if name in routines}
        if (size := sum(len(routines[name].code) for name in used)) > PROGRAM_BYTES:
            raise DesignError(
                f"the kernels of core {core.name!r} take {size} bytes, and its program memory holds {PROGRAM_BYTES}",
                core.loc,
                hint="spread the work over more cores, or leave the kernels to Peano",
            )
    return routines


def assembly(design: PhysicalDesign) -> str:
    locations = {function.name: function.loc for function in vector_calls(design)[0]}
    functions = [
        Row(
            name=name,
            title=one_line(f"{PurePath(locations[name][0]).name}:{locations[name][1]}"),
            bundles=[
                Row(labels=[f".L{name}.{label}" for label in bundle.labels], texts=bundle.texts(f".L{name}."))
                for bundle in routine.bundles
            ],
        )
        for name, routine in own_routines(design).items()
    ]
    return render("kernels.s.j2", functions=functions)


def explain_kernels(design: PhysicalDesign) -> str:
    """Each loop's initiation interval, its lower bound, what limits it, and its bundles."""
    if design.graph.device.generation is not NPU1 or not design.cores:
        return ""

    def loop_row(routine: Routine, loop: LoopReport) -> Row:
        bundles = [routine.bundles[n].texts(fillers=False) for n in loop.kernel]
        return Row(**loop._asdict(), multiplies=routine.multiplies(loop), bundles=bundles)

    routines, refusals = _compiled(design)
    functions = vector_calls(design)[0]
    left = {function.loc: refusals[function.name] for function in functions if function.name in refusals}
    rows = [
        Row(loc=function.loc, routine=routine, loops=[loop_row(routine, loop) for loop in routine.loops])
        for function in functions
        if (routine := routines.get(function.name))
    ]
    return render("explain_kernels.txt.j2", functions=rows, left=left, chosen=design.own_kernels)
