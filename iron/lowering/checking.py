"""The first stages: from a traced graph to one that is balanced, and then to one that cannot hang.

The proofs themselves are in `iron.check`. This module puts them in order, and keeps the depths that they choose.
"""

from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from iron.check.coverage import check_coverage
from iron.check.deadlock import Deadlock
from iron.check.index_bounds import check_indices
from iron.check.launch import Launch, LiveLaunch, extreme_launches, make_live, recount, with_more_room
from iron.check.structure import check_ends, least_depths
from iron.ir.diagnostics import DesignError, raise_together
from iron.ir.graph import CoreNode, Graph, ParameterDecl
from iron.ir.kernel import Kernel
from iron.lowering.fit.budget import check_program_size
from iron.lowering.graph.fusion import fuse
from iron.lowering.graph.links import gather_objects, hold_constants
from iron.lowering.graph.patterns import check_whole_words
from iron.lowering.stages import Balanced, Live


def check_design(graph: Graph, optimize: bool) -> Balanced:
    """Run the checks that need no depths. They are independent, so their errors are reported together."""
    graph = hold_constants(graph)
    check_ends(graph)
    check_whole_words(graph)
    graph = gather_objects(graph)
    errors: list[DesignError] = []
    for check in (_check_kernels, least_depths):
        try:
            graph = check(graph)
        except DesignError as error:
            errors.append(error)
    launches: list[Launch] = []
    for sequence in graph.sequences:
        try:
            launches += extreme_launches(graph, sequence, optimize)
        except DesignError as error:
            errors.append(error)
    raise_together(errors)
    return Balanced(graph, tuple(launches))


def _check_kernels(graph: Graph) -> Graph:
    def check(core: CoreNode) -> Kernel:
        fifos = tuple(end.fifo for end in graph.ends_of(core.name))
        kernel = _checked_and_fused(core.kernel, tuple(graph.parameters.items()), fifos)
        check_program_size(replace(core, kernel=kernel))
        return kernel

    return graph.with_kernels(check)


@lru_cache(maxsize=256)
def _checked_and_fused(
    kernel: Kernel, declarations: tuple[tuple[str, ParameterDecl], ...], fifos: tuple[str, ...]
) -> Kernel:
    """A design of the library comes here when its tiling is chosen, and again when it is used."""
    parameters = dict(declarations)
    return fuse(check_coverage(check_indices(kernel, parameters), parameters, fifos))


def rebalance(graph: Graph, optimize: bool) -> Balanced:
    """Work the launches out afresh, after a rewrite has changed what the cores or the host move."""
    launches = [launch for sequence in graph.sequences for launch in extreme_launches(graph, sequence, optimize)]
    return Balanced(graph, tuple(launches))


def with_links(design: Balanced, graph: Graph) -> Balanced:
    """The same launches on `graph`, which differs from the design's only in links, depths and layouts."""
    return Balanced(graph, tuple(recount(graph, launch) for launch in design.launches))


def prove_live(design: Balanced, may_grow: bool) -> Live | Deadlock:
    """The proof that every launch finishes, or the cycle of waits in which one hangs.

    With `may_grow`, depths that the user left free are raised as far as the launches need.
    """
    graph = design.graph
    proofs: list[LiveLaunch] = []
    for launch in design.launches:
        try:
            proofs.append(make_live(graph, launch, may_grow))
        except Deadlock as deadlock:
            return deadlock
        graph = proofs[-1].network.graph
    return Live(graph, carry_over(proofs, graph))


def carry_over(proofs: Sequence[LiveLaunch], graph: Graph) -> tuple[LiveLaunch, ...]:
    """The same proofs for a graph that has only gained room, which cannot cause a deadlock."""
    return tuple(proof if proof.network.graph is graph else with_more_room(graph, proof) for proof in proofs)
