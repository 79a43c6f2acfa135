"""From a netlist to a design that is placed and wired: every connection has its channels and its route.

None of this needs the cores' code, which is slow to make. So a design that cannot fit is refused before that is made.
"""

from collections.abc import Mapping, Set

from msgspec import Struct

from iron.ir.connection import Terminal
from iron.ir.diagnostics import FitError
from iron.ir.graph import RingId
from iron.ir.physical import Route
from iron.lowering.effort import Effort
from iron.lowering.fit.channels import Assignment, assign_channels
from iron.lowering.fit.locks import Locks
from iron.lowering.fit.netlist import Netlist, Placed
from iron.lowering.fit.place import placements
from iron.lowering.fit.route import route
from iron.lowering.fit.storage import plan_memory


class Wired(Struct, frozen=True):
    """A placement with channels, descriptors, routes and locks, whose buffers fit beside the netlist's stacks."""

    placed: Placed
    assignments: Mapping[Terminal, Assignment]
    contiguous: Set[RingId]
    """The rings whose buffers must lie one after another, because one descriptor moves several."""
    routes: tuple[Route, ...]
    locks: Locks


def place_and_wire(netlist: Netlist, effort: Effort) -> Wired:
    """The first placement that can be wired. If there is none, the `FitError` is that of the first one tried."""
    misfits: list[FitError] = []
    for placed in placements(netlist, effort):
        try:
            return _wire(placed, effort)
        except FitError as misfit:
            misfits.append(misfit)
    raise misfits[0]


def _wire(placed: Placed, effort: Effort) -> Wired:
    effort.spend(len(placed.graph.ends))
    assignments, contiguous = _assign_channels(placed)
    channels = {terminal: assignment.channel for terminal, assignment in assignments.items()}
    locks = Locks(placed)
    return Wired(placed, assignments, contiguous, route(placed.graph.device, placed.streams, channels, effort), locks)


def _assign_channels(placed: Placed) -> tuple[dict[Terminal, Assignment], set[RingId]]:
    """Channels decide which rings must be contiguous, and spills restrict the channels: go round until they agree."""
    tiles = {terminal: placed.places[node] for terminal, node in placed.netlist.by_terminal.items()}
    spilled: set[str] = set()
    while True:
        assignments = assign_channels(placed.streams, tiles, placed.netlist.programs, spilled)
        contiguous = set()
        for terminal, assignment in assignments.items():
            contiguous |= {terminal.ends[visit.end].ring for visit in assignment.visits if visit.crosses_slots}
        plan = plan_memory(placed, placed.netlist.stacks, contiguous)
        if plan.spilled <= spilled:
            return assignments, contiguous
        spilled |= plan.spilled
