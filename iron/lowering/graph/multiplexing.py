"""The last resort for FIFOs between the host and cores that cannot share a channel: one FIFO carries them all.

A DMA's ring of descriptors can only follow a short period. The host can send and collect in any order, and the
core's program knows which FIFO it wants next, so the two need no period at all. The price is a copy: the core keeps
each member's object in a local buffer, and moves it out of the multiplexed FIFO, or into it, piece by piece.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from itertools import groupby
from math import gcd
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from iron.check.launch import Launch, shaping_parameters
from iron.check.transfers import Expansion, Move
from iron.dataflow.script import CountedLoop, Give, Script, Take
from iron.device.tiles import CORE, SHIM, WORD
from iron.ir import limits
from iron.ir.affine import Affine
from iron.ir.dtypes import UINT32
from iron.ir.graph import Depth, End, Fifo, Graph, unique
from iron.ir.kernel import (
    Acquire,
    Loop,
    Release,
    Stmt,
    When,
    walk,
)
from iron.ir.runs import Cursor
from iron.ir.sequence import HostStmt, HostTransfer, Wait, map_host, walk_host
from iron.lowering.graph.multiplexed_kernels import KernelMultiplexer
from iron.lowering.graph.sharing import Crowd

_MOST_BURSTS = 2 * limits.STATEMENTS
"""Of one multiplexed FIFO in a launch. Each becomes a transfer."""

Side = tuple[tuple[str, ...], bool]
"""A core, or all that a broadcast reaches, and whether their outputs are meant."""
Members = Mapping[Side, frozenset[str]]
"""The FIFOs that travel as one, on each side of a core that has any."""


class Eligible(NamedTuple):
    """A FIFO that could be multiplexed."""

    side: Side
    movable: bool
    """Whether nothing is ordered with its transfers, so that they can move to the start of the sequence."""


def eligible_fifos(graph: Graph, launches: Sequence[Launch], ordered: Set[int]) -> dict[str, Eligible]:
    """The FIFOs that could be multiplexed: the movable ones first, and those that move fewest objects.

    `ordered` are the placeholders that wait for another, or are waited for.
    """
    if any(shaping_parameters(graph, sequence) for sequence in graph.sequences):
        return {}
    fixed = _fixed_placeholders(graph, ordered)
    ends: list[End] = []
    for core in graph.cores:
        for side in filter(None, (graph.inputs(core), graph.outputs(core))):
            scripts = [_exchanges(launch, side) for launch in launches]
            ends += [end for end in side if _suits(graph, launches, scripts, end)]
    suited = set(ends)
    ends = [end for end in ends if suited.issuperset(_at_cores(graph, end.fifo))]
    ends.sort(key=lambda end: sum(launch.counts[end.fifo] or 0 for launch in launches))
    ends.sort(key=lambda end: _placeholder(graph, end) in fixed)
    return {end.fifo: Eligible(_side(graph, end), _placeholder(graph, end) not in fixed) for end in ends}


def _at_cores(graph: Graph, fifo: str) -> list[End]:
    return [end for end in graph.ends_on(fifo) if end.kind is CORE]


def _side(graph: Graph, end: End) -> Side:
    return tuple(sorted(each.owner for each in _at_cores(graph, end.fifo))), end.produces


def _fixed_placeholders(graph: Graph, ordered: Set[int]) -> set[int]:
    stmts = [stmt for sequence in graph.sequences for stmt in walk_host(sequence.body)]
    awaited = {stmt.transfer for stmt in stmts if isinstance(stmt, Wait)}
    transfers = [stmt for stmt in stmts if isinstance(stmt, HostTransfer)]
    fills = {end.port for end in graph.ends if end.kind is SHIM and end.produces}
    read = {transfer.tensor for transfer in transfers if transfer.placeholder in fills}
    fixed = set(ordered) - fills
    for transfer in transfers:
        if transfer.placeholder in fills:
            movable = graph.tensors[transfer.tensor].is_read_only
        else:
            movable = transfer.tensor not in read
        if not movable or transfer.id in awaited:
            fixed.add(transfer.placeholder)
    return fixed


def _suits(graph: Graph, launches: Sequence[Launch], scripts: Sequence[Script], end: End) -> bool:
    """`scripts` are the exchanges on this side of the core, in each launch."""
    fifo, others = graph.fifos[end.fifo], [other for other in graph.ends_on(end.fifo) if other.kind is not CORE]
    if len(others) != 1 or (host := others[0]).kind is not SHIM:
        return False
    if fifo.init or fifo.via or any(pin is not None for pin in (host.tile, host.channel, end.channel, end.address)):
        return False
    for launch, script in zip(launches, scripts, strict=True):
        if launch.counts[end.fifo] is None or _count_bursts(script, end.port) > limits.STATEMENTS:
            return False
    return one_at_a_time(graph.cores[end.owner].kernel.body, end.port)


def one_at_a_time(body: Sequence[Stmt], port: int) -> bool:
    """Whether each object of a port is let go before the next is taken, in the block that took it."""
    held = False
    for stmt in body:
        if isinstance(stmt, Acquire | Release) and stmt.port == port:
            if stmt.count != 1 or held == isinstance(stmt, Acquire):
                return False
            held = not held
        elif isinstance(stmt, Loop | When):
            uses = any(isinstance(inner, Acquire | Release) and inner.port == port for inner in walk(stmt.body))
            if uses and (held or not one_at_a_time(stmt.body, port)):
                return False
    return not held


def more_members(members: Members, eligible: Mapping[str, Eligible], crowds: Sequence[Crowd]) -> Members:
    """Add the rarest FIFOs of each crowd, until it is smaller by its excess or has no more to give."""
    grown = defaultdict(frozenset, members)
    for crowd in crowds:
        excess = crowd.excess
        waiting: dict[Side, str] = {}
        for name, (side, _) in eligible.items():
            if excess <= 0 or name not in crowd.fifos or name in grown[side]:
                continue
            if not grown[side] and side not in waiting:
                # One FIFO alone would gain nothing.
                waiting[side] = name
                continue
            grown[side] |= {name, waiting.pop(side, name)}
            excess -= 1
    return {side: names for side, names in grown.items() if names}


def multiplex(
    graph: Graph, launches: Sequence[Launch], members: Members, eligible: Mapping[str, Eligible]
) -> Graph | None:
    """Replace each set of members by one FIFO. There is one launch for each of the graph's sequences.

    None if some transfers can neither move nor are written in the order in which the core exchanges their objects,
    if the cores of a broadcast differ in that order, or if there would be too many transfers.
    """
    original = graph
    for (cores, _), names in members.items():
        # The launches speak of the original's ports, which an earlier set at the same core has renumbered.
        traced, *others = ([end for end in original.ends_of(core) if end.fifo in names] for core in cores)
        placeholders = [_placeholder(original, end) for end in traced]
        sequences = []
        for sequence, launch in zip(graph.sequences, launches, strict=True):
            script = _exchanges(launch, traced)
            if sum(_count_bursts(script, end.port) for end in traced) > _MOST_BURSTS:
                return None
            if others and len({_order(launch, ends) for ends in (traced, *others)}) > 1:
                return None
            if all(eligible[name].movable for name in names):
                body = (*_transfers(original, launch, traced), *_redirected(sequence.body, placeholders, None))
            elif _written_in_order(original, launch, traced):
                body = _redirected(sequence.body, placeholders, placeholders[0])
            else:
                return None
            sequences.append(replace(sequence, body=body))
        graph = replace(_with_one_fifo(graph, [end.fifo for end in traced]), sequences=tuple(sequences))
    return graph


# The host's side.


def _placeholder(graph: Graph, end: End) -> int:
    return next(other.port for other in graph.ends_on(end.fifo) if other.kind is SHIM)


def _exchanges(launch: Launch, ends: Sequence[End]) -> Script:
    """When a core takes the objects of some of its inputs, or gives those of some of its outputs."""
    script, ports = launch.traffic[ends[0].owner].script, {end.port for end in ends}
    return script.only(gives=ports) if ends[0].produces else script.only(takes=ports)


def _totals(script: Script) -> Mapping[int, int]:
    return script.taken or script.given


def _bursts(script: Script) -> Iterator[tuple[int, int]]:
    """(port, objects) in order. A loop that uses a single port is one burst, however long it is."""
    for node in script.nodes:
        if isinstance(node, Take | Give):
            yield node.port, node.units
        elif isinstance(node, CountedLoop) and len(_totals(node.body)) == 1:
            yield from ((port, node.trips * objects) for port, objects in _totals(node.body).items())
        elif isinstance(node, CountedLoop):
            for _ in range(node.trips):
                yield from _bursts(node.body)


def _order(launch: Launch, ends: Sequence[End]) -> tuple[tuple[str, int], ...]:
    """(FIFO, objects), as a core exchanges them."""
    fifos = {end.port: end.fifo for end in ends}
    return tuple((fifos[port], objects) for port, objects in _summed(list(_bursts(_exchanges(launch, ends)))))


def _count_bursts(script: Script, port: int) -> int:
    count = 0
    for node in script.nodes:
        if isinstance(node, Take | Give) and node.port == port:
            count += 1
        elif isinstance(node, CountedLoop) and port in _totals(node.body):
            count += 1 if len(_totals(node.body)) == 1 else node.trips * _count_bursts(node.body, port)
    return count


def _transfers(graph: Graph, launch: Launch, ends: Sequence[End]) -> Iterator[HostTransfer]:
    """The members' objects in the order that the core exchanges them, all through the first one's placeholder."""
    cursors = {end.port: Cursor(launch.streams.get(_placeholder(graph, end), ())) for end in ends}
    words = {end.port: graph.fifos[end.fifo].words for end in ends}
    placeholder = _placeholder(graph, ends[0])
    for port, objects in _bursts(_exchanges(launch, ends)):
        for run in cursors[port].take(objects * words[port]):
            itemsize = graph.tensors[run.tensor].dtype.itemsize
            per_word = WORD // itemsize
            sizes = (*(Affine(size) for size, _ in run.dims), Affine(per_word))
            strides = (*(Affine(step * per_word) for _, step in run.dims), Affine(1))
            offset = (run.shift + run.offset * WORD) // itemsize
            yield HostTransfer(-1, placeholder, run.tensor, offset, sizes, strides, run.loc or graph.loc)


def _redirected(body: Sequence[HostStmt], placeholders: Collection[int], to: int | None) -> tuple[HostStmt, ...]:
    """The transfers of some placeholders go to another, or with None are left out."""

    def redirect(stmt: HostStmt) -> HostStmt | None:
        if not (isinstance(stmt, HostTransfer) and stmt.placeholder in placeholders):
            return stmt
        return None if to is None else replace(stmt, placeholder=to)

    return map_host(body, redirect)


def _written_in_order(graph: Graph, launch: Launch, ends: Sequence[End]) -> bool:
    """Whether the sequence already moves the members' words in the order in which the core exchanges them."""
    placeholders = {end.port: _placeholder(graph, end) for end in ends}
    words = {end.port: graph.fifos[end.fifo].words for end in ends}
    at_core = [(placeholders[port], objects * words[port]) for port, objects in _bursts(_exchanges(launch, ends))]
    steps = Expansion(graph, subsume=False).steps(launch.shape.sequence, launch.shape.values)
    moves = [step for step in steps if isinstance(step, Move) and step.placeholder in placeholders.values()]
    return _summed(at_core) == _summed([(move.placeholder, move.run.words) for move in moves])


def _summed(pieces: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """(port, amount), with neighbours of one port taken together."""
    return [(port, sum(amount for _, amount in run)) for port, run in groupby(pieces, itemgetter(0))]


# The core's side.


def _with_one_fifo(graph: Graph, members: Sequence[str]) -> Graph:
    """The multiplexed FIFO takes over the first member's ports and placeholder. The later ports close ranks."""
    first, *dropped = members
    fifos = [graph.fifos[name] for name in members]
    dtypes = {fifo.dtype for fifo in fifos}
    dtype = dtypes.pop() if len(dtypes) == 1 else UINT32
    size = gcd(*(fifo.nbytes for fifo in fifos)) // dtype.itemsize
    multiplexed = Fifo(unique("+".join(members), graph.fifos), (size,), dtype, graph.fifos[first].loc)

    cores, ports, kernels = dict(graph.cores), {}, {}
    for at_core in _at_cores(graph, first):
        core, own = graph.cores[at_core.owner], graph.ends_of(at_core.owner)
        remaining = [end.port for end in own if end.fifo not in dropped]
        ports[core.name] = {old: new for new, old in enumerate(remaining)}
        by_port = {end.port: graph.fifos[end.fifo] for end in own if end.fifo in members}
        if (key := (core.kernel, at_core.port, *by_port.items())) not in kernels:
            kernels[key] = KernelMultiplexer(core.kernel, by_port, multiplexed, ports[core.name]).rewritten()
        cores[core.name] = replace(core, kernel=kernels[key])

    ends, depths = [], {}
    for old in (end for end in graph.ends if end.fifo not in dropped):
        new = replace(old, fifo=multiplexed.name) if old.fifo == first else old
        if old.owner in ports:
            new = replace(new, port=ports[old.owner][old.port])
        ends.append(new)
        if old.kind is not SHIM:
            depths[new.ring] = Depth() if old.fifo == first else graph.depths[old.ring]
    kept = {name: fifo for name, fifo in graph.fifos.items() if name not in members}
    return replace(graph, fifos=kept | {multiplexed.name: multiplexed}, cores=cores, ends=tuple(ends), depths=depths)
