"""The endless programs of on-chip DMAs: a ring of descriptors that moves each buffer of each end in turn.

The loads of a whole cycle are written out, and then folded. A descriptor can add a step to its address each time that
it is loaded, so one can stand for many loads that differ only in where they start.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import gcd, lcm
from typing import NamedTuple

from msgspec.structs import replace

from iron.device.descriptor import LIMITS, Iteration, Limits
from iron.device.tiles import MEM
from iron.ir.connection import Terminal
from iron.ir.diagnostics import DesignError, FitError, listed
from iron.ir.graph import End, Graph
from iron.ir.repetition import whole_periods
from iron.ir.units import Bytes, Words, words_of
from iron.lowering.fit.budget import aligned
from iron.lowering.fit.loads import DescriptorRun, Obstacle, by_object, loads_of, segments


class Visit(NamedTuple):
    """A descriptor: the load with the lowest address of those that it stands for, and how it moves on."""

    end: int
    """Which of the terminal's ends."""
    slot: int
    load: DescriptorRun
    iteration: Iteration = Iteration()
    crosses_slots: bool = False
    """Whether it moves on into other buffers of the ring, which must then lie one after another."""


class RingProgram(NamedTuple):
    """Two forms of a channel's ring of descriptors, which move the same words."""

    plain: Sequence[Visit]
    """Lets the buffers lie anywhere."""
    folded: Sequence[Visit]
    """As few descriptors as iteration allows."""


class _Ring(NamedTuple):
    depth: int
    first: int
    """The slot to start with."""
    runs: tuple[tuple[DescriptorRun, ...], ...]
    """The loads of one buffer, in the runs between which another end may use the channel."""
    slot_words: Words | None
    """From one buffer to the next, if they can lie together."""


def slot_bytes(graph: Graph, end: End) -> Bytes:
    """The memory that each buffer of an end takes."""
    nbytes = graph.ring_bytes(end)
    return nbytes if end.kind is MEM else Bytes(aligned(nbytes))


def ring_program(graph: Graph, terminal: Terminal) -> RingProgram:
    """The descriptors of an on-chip channel."""
    rings = []
    for end in terminal.ends:
        if isinstance(ring := _ring(graph, end), Obstacle):
            raise refusal(graph, end, ring)
        rings.append(ring)
    order = tuple(map(terminal.ends.index, terminal.order))
    if (program := _program(tuple(rings), order, LIMITS[terminal.kind], terminal.kind.bds)) is None:
        message = f"{listed(terminal.fifos)} would need more buffer descriptors than a {terminal.kind.name} has"
        raise FitError(message, terminal.order[0].loc, hint="give FIFOs that share a channel equal depths")
    return program


def descriptor_count(graph: Graph, end: End) -> int | Obstacle:
    """The fewest descriptors that an end of a link needs, with a channel to itself."""
    if isinstance(ring := _ring(graph, end), Obstacle):
        return ring
    program = _program((ring,), (0,), LIMITS[MEM], MEM.bds)
    return len(program.folded) if program else ring.depth * sum(map(len, ring.runs))


def refusal(graph: Graph, end: End, obstacle: Obstacle) -> DesignError:
    """The error for a link whose pattern no DMA can follow."""
    link = graph.links[end.owner]
    return DesignError(f"the {link.name} {obstacle.reason}", link.loc, hint=obstacle.hint)


def _ring(graph: Graph, end: End) -> _Ring | Obstacle:
    if isinstance(loads := loads_of(graph, end), Obstacle):
        return loads
    fifo, in_one_piece = graph.fifos[end.fifo], end.kind is not MEM or len(segments(graph, end.owner)) == 1
    return _Ring(
        depth=graph.depths[end.ring].count,
        first=0 if end.produces else len(fifo.init),
        runs=by_object(loads.loads, fifo.words) or (loads.loads,),
        slot_words=words_of(slot_bytes(graph, end)) if in_one_piece else None,
    )


@lru_cache(maxsize=1024)
def _program(rings: tuple[_Ring, ...], order: tuple[int, ...], limits: Limits, most: int) -> RingProgram | None:
    """None if the cycle is too long for `most` descriptors, however it is folded."""
    cycles = [ring.depth * len(ring.runs) for ring in rings]
    periods = lcm(*(cycle // gcd(cycle, order.count(end)) for end, cycle in enumerate(cycles)))
    if periods * len(order) > limits.iterations**2 * most:
        return None
    taken = [ring.first * len(ring.runs) for ring in rings]
    visits: list[Visit] = []
    for end in order * periods:
        slot, run = divmod(taken[end] % cycles[end], len(rings[end].runs))
        visits += [Visit(end, slot, load) for load in rings[end].runs[run]]
        taken[end] += 1
    folded: list[Visit] | None = None
    for period in whole_periods([(visit.end, replace(visit.load, offset=Words(0))) for visit in visits]):
        if shorter := _fold(visits, period, rings, limits):
            folded = folded or shorter
            if not any(visit.crosses_slots for visit in shorter):
                return RingProgram(shorter, folded)
    return RingProgram(visits, folded or visits)


def _fold(visits: Sequence[Visit], period: int, rings: Sequence[_Ring], limits: Limits) -> list[Visit] | None:
    folded = []
    for first in range(period):
        if not (visit := _as_iteration(visits[first::period], rings[visits[first].end].slot_words, limits)):
            return None
        folded.append(visit)
    return folded


def _as_iteration(visits: Sequence[Visit], slot_words: Words | None, limits: Limits) -> Visit | None:
    """One descriptor for like loads, if their addresses go round an arithmetic progression."""
    crosses_slots = any(visit.slot != visits[0].slot for visit in visits)
    if crosses_slots and slot_words is None:
        return None
    addresses = [visit.slot * (slot_words or 0) + visit.load.offset for visit in visits]
    distinct = sorted(set(addresses))
    if len(distinct) == 1:
        return visits[0]
    lowest, wrap, step, current = distinct[0], len(distinct), distinct[1] - distinct[0], distinct.index(addresses[0])
    if wrap > limits.iterations or step > limits.step or len(visits) % wrap:
        return None
    if any(address != lowest + (n + current) % wrap * step for n, address in enumerate(addresses)):
        return None
    base = visits[addresses.index(lowest)]
    return base._replace(iteration=Iteration(wrap, step, current), crosses_slots=crosses_slots)
