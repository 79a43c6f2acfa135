"""`iron.compile`: its options, and whether a design runs at once or in steps."""

from functools import cache, partial
from numbers import Integral
from typing import get_args

from msgspec.structs import replace

from iron.codegen.cores import Kernels
from iron.codegen.machine.core import Style
from iron.design import Design
from iron.ir.arguments import ALIGNMENT
from iron.ir.collector import collecting_rarely
from iron.ir.control import Flow
from iron.ir.diagnostics import DesignError, FitError, ends_at_users_line, here
from iron.ir.graph import Graph
from iron.ir.trace import MOST_TRACE_BYTES, TRACE_BYTES
from iron.lowering.pipeline import Options, lower
from iron.runtime.program import Program
from iron.runtime.unchecked import warn_unchecked


def compile(
    design: Design,
    loop_cores: bool = True,
    flow: Flow | None = None,
    *,
    optimize: bool = True,
    repeat_chains: bool = False,
    kernels: Kernels = "aie2",
    interleave: bool = True,
    hardware_loops: bool = True,
    trace: bool | int = False,
) -> Program:
    """Check a design, compile its cores, place and route it, and write its control code.

    `loop_cores=False` stops the cores after one launch. `flow` says how the program will be loaded.
    `optimize=False` gives every transfer its own descriptor and push. `repeat_chains=True` allows repeated
    chains of iterating descriptors, which no AMD tool uses and which are unconfirmed on silicon.
    `kernels="peano"` has AMD's tools build the image from the MLIR, as does a design whose C++ we cannot link.
    In our own machine code, `interleave=False` keeps other code out of a loop's prologue and epilogue, and
    `hardware_loops=False` closes every loop with a branch.
    `trace=True` adds the hardware's own trace, for `Program.measure`; a number gives the bytes of its buffer.
    Whatever could not be proved is reported in one `UncheckedWarning`.
    """
    with ends_at_users_line(), collecting_rarely():
        if not isinstance(design, Design):
            raise DesignError(
                f"compile() takes a Design, not {design!r}", here(), hint="call the function that returns it"
            )
        if flow not in (None, *get_args(Flow)):
            raise DesignError(f"flow must be 'xclbin' or 'elf', not {flow!r}", here())
        if kernels not in get_args(Kernels):
            raise DesignError(f"kernels must be 'aie2' or 'peano', not {kernels!r}", here())
        style = Style(interleave=interleave, hardware_loops=hardware_loops)
        options = Options(loop_cores, flow, optimize, repeat_chains, kernels, style, _trace_bytes(trace))
        program = _compiled(design, options)
        if hardware_loops:
            branching = replace(options, style=style._replace(hardware_loops=False))
            program.without_hardware_loops = cache(partial(_compiled, design, branching))
        warn_unchecked(f"design {program.name!r}", program.unchecked)
        return program


def _trace_bytes(trace: object) -> int:
    if isinstance(trace, bool):
        return TRACE_BYTES if trace else 0
    if not (isinstance(trace, Integral) and ALIGNMENT <= int(trace) <= MOST_TRACE_BYTES):
        expected = f"True, False, or a number of bytes from {ALIGNMENT} to {MOST_TRACE_BYTES}"
        raise DesignError(f"trace must be {expected}, not {trace!r}", here())
    return int(trace)


def _compiled(design: Design, options: Options) -> Program:
    """Blocks of `design.step()` share the array if they fit it together, and otherwise take it in turn."""
    link = partial(_with_external_kernels, link=options.kernels == "aie2")
    if not design.needs_steps:
        try:
            return Program(lower(link(design.graph()), options))
        except FitError:
            if not (design.boundaries and design.model().takes_turns):
                raise
    from iron.runtime.model_program import compile_model

    return compile_model(design.model().with_graphs(link), options)


def _with_external_kernels(graph: Graph, link: bool) -> Graph:
    if not graph.externals:
        return graph
    from iron.emit.core_texts import functions_of
    from iron.toolchain.linking import with_distinct_names, with_objects

    graph = with_distinct_names(graph)
    functions_of(core.kernel for core in graph.cores.values())  # It refuses two functions of one name.
    return with_objects(graph) if link else graph
