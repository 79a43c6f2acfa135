"""Finding depths at which a launch finishes, and explaining the wait cycle where there are none.

When a network stalls, each stalled process waits for exactly one other, so the waits form cycles. A cycle on
which some process waits for room may be cured by giving that ring more buffers.
"""

from collections.abc import Iterator, Mapping, Sequence

from iron.check.network import HostChannel, Meaning, Network
from iron.dataflow.engine import Blockage
from iron.device.tiles import CORE
from iron.ir.connection import Connection
from iron.ir.diagnostics import DesignError, Note, listed, plural, raise_together
from iron.ir.graph import HOST, Depth, End, FifoBundle, RingId
from iron.ir.runs import PARAMETER_SENDER, Dependence

Depths = Mapping[RingId, Depth]
Cycle = list[tuple[int, Blockage[int]]]


class Deadlock(DesignError):
    """A launch would never finish."""

    bundles: Sequence[FifoBundle] = ()
    """The shared channels on the cycle."""


def find_depths(network: Network, may_grow: bool) -> Depths:
    """The graph's depths if the launch finishes with them, or else the least increases that make it."""
    depths = network.graph.depths
    stalls: Mapping[int, Blockage[int]] = network.stalls(depths)
    if not stalls:
        return depths
    if may_grow:
        grown, stalls = _grow(network, depths, stalls, pinned_too=False)
        if not stalls:
            return _shrink(network, depths, grown)
        depths = grown
    cured, stuck = _grow(network, depths, stalls, pinned_too=True)
    if stuck:
        raise_together(_explain(network, cured, cycle, None) for cycle in _cycles(network, stuck))
    cure = _shrink(network, depths, cured)
    raise_together(_explain(network, depths, cycle, cure) for cycle in _cycles(network, stalls))
    raise AssertionError("a stalled network has a cycle")


def _cycles(network: Network, stalls: Mapping[int, Blockage[int]]) -> Iterator[Cycle]:
    """Each stalled process waits for exactly one other, so the cycles are disjoint."""
    visited: set[int] = set()
    for process in sorted(stalls):
        path = []
        while process not in visited:
            visited.add(process)
            path.append(process)
            process, _ = network.givers[stalls[process].semaphore]
        if process in path:
            cycle = path[path.index(process) :]
            first = cycle.index(min(cycle))
            yield [(member, stalls[member]) for member in cycle[first:] + cycle[:first]]


def _full_rings(network: Network, cycle: Cycle) -> list[End]:
    semaphores = (network.semaphores[stall.semaphore] for _, stall in cycle)
    return [
        semaphore.end
        for semaphore in semaphores
        if semaphore.meaning is Meaning.FREE and semaphore.ring and semaphore.end
    ]


def _grow(
    network: Network, depths: Depths, stalls: Mapping[int, Blockage[int]], pinned_too: bool
) -> tuple[Depths, Mapping[int, Blockage[int]]]:
    """Double the cheapest full ring of every cycle, until none is left or one has no ring to grow."""
    grown, graph = dict(depths), network.graph
    while stalls:
        for cycle in _cycles(network, stalls):
            ends = [end for end in _full_rings(network, cycle) if pinned_too or not grown[end.ring].pinned]
            if not ends:
                return grown, dict(cycle)
            # Growing the same ring each time gives one change rather than several small ones.
            *_, ring = min((grown[end.ring].pinned, graph.ring_bytes(end), end.produces, end.ring) for end in ends)
            grown[ring] = Depth(2 * grown[ring].count, grown[ring].pinned)
        stalls = network.stalls(grown)
    return grown, stalls


def _shrink(network: Network, least: Depths, enough: Depths) -> Depths:
    """Bisect each grown ring. Those that run the same program are first tried together."""
    depths, graph = dict(enough), network.graph
    alike: dict[object, list[RingId]] = {}
    for ring in (ring for ring in depths if depths[ring] != least[ring]):
        owner, port = ring
        program = graph.cores[owner].kernel if owner in graph.cores else owner
        alike.setdefault((program, port, least[ring], depths[ring]), []).append(ring)
    for rings in alike.values():
        low, high = least[rings[0]].count, depths[rings[0]].count
        while low <= high:
            middle = (low + high) // 2
            trial = depths | {ring: Depth(middle, depths[ring].pinned) for ring in rings}
            if network.stalls(trial):
                low = middle + 1
            else:
                depths, high = trial, middle - 1
    return depths


def _explain(network: Network, depths: Depths, cycle: Cycle, cure: Depths | None) -> Deadlock:
    """The error for one cycle. `cure` has depths at which the launch finishes, if there are any."""
    notes = [note for process, stall in cycle for note in _describe(network, depths, process, stall)]
    subjects = [network.processes[process].subject for process, _ in cycle]
    connections = [subject for subject in subjects if isinstance(subject, Connection)]
    ends = [network.semaphores[stall.semaphore].end for _, stall in cycle]
    fifos = [name for connection in connections for name in connection.fifos] + [end.fifo for end in ends if end]
    waits = [_reason(subject, stall) for subject, (_, stall) in zip(subjects, cycle, strict=True)]
    explicit = next((wait for wait in waits if wait and wait.explicit), None)
    if cure is not None:
        hint = _depths_to_give(network, depths, cycle, cure)
    elif explicit:
        hint = "move this wait() after the transfers it holds back, or remove it: the compiler adds those needed"
    elif any(waits):
        hint = "no depth cures this; write to another tensor, or move the data in smaller transfers"
    else:
        hint = "no depth cures this; change the order in which a core takes its FIFOs, or give one init=[...] objects"
    at = explicit.cause if explicit else next(loc for loc, _ in notes if loc)
    message = f"deadlock: a launch would hang in a cycle of waits on {listed(dict.fromkeys(fifos))}"
    error = Deadlock(message, at, notes, hint)
    error.bundles = [connection.bundle for connection in connections if len(connection.fifos) > 1]
    return error


def _depths_to_give(network: Network, depths: Depths, cycle: Cycle, cure: Depths) -> str:
    """A hint that names the rings which the cure deepens: those on the cycle, if it deepens any of them."""
    on_chip = [end for end in reversed(network.graph.ends) if end.owner != HOST]
    deepened = {end.ring: end for end in on_chip if cure[end.ring] != depths[end.ring]}
    on_cycle = [deepened[end.ring] for end in _full_rings(network, cycle) if end.ring in deepened]
    ends = on_cycle or list(deepened.values())
    hint = "; ".join(f"give {end.fifo!r} depth {cure[end.ring].count} at {end.describe()}" for end in ends[:4])
    if any(depths[end.ring].pinned for end in ends):
        hint += ", or leave the depth to the compiler"
    return hint


def _reason(subject: object, stall: Blockage[int]) -> Dependence | None:
    """The order between transfers that a channel of the host is waiting for, if that is why it has stalled."""
    if isinstance(subject, HostChannel) and stall.loc:
        for wait in subject.waits:
            if wait.reason.loc == stall.loc and wait.until == stall.taken + stall.wants:
                return wait.reason
    return None


def _transfer_name(network: Network, placeholder: int) -> str:
    if placeholder == PARAMETER_SENDER:
        return "sending the parameters"
    end = network.graph.placeholders[placeholder]
    return f"the host's {'fill' if end.produces else 'drain'} of {end.fifo!r}"


def _describe(network: Network, depths: Depths, process: int, stall: Blockage[int]) -> Sequence[Note]:
    subject, semaphore, graph = network.processes[process].subject, network.semaphores[stall.semaphore], network.graph
    end, done = semaphore.end, stall.taken // semaphore.scale
    if reason := _reason(subject, stall):
        waiter, other = _transfer_name(network, reason.waiter), _transfer_name(network, reason.other)
        cause = "this wait() orders them" if reason.explicit else "which touches the same host memory, here"
        return [(reason.loc, f"{waiter} waits for {other} to finish"), (reason.cause, cause)]
    if end is None:
        return [(stall.loc, f"core {subject!r} waits for the launch's parameters")]
    if isinstance(subject, HostChannel):
        state = f"has moved {done} of {subject.words} words" if done else "cannot finish"
        return [(end.loc, f"{_transfer_name(network, end.port)} {state}")]
    progress = f"after {done} of {plural(network.counts[end.fifo] or 0, 'object')}"
    room = f"depth {depths[end.ring].count} is full" if semaphore.ring else "it is a cascade"
    if isinstance(subject, str):
        what = f"{plural(stall.wants, 'object')} of" if semaphore.meaning is Meaning.FULL else f"room ({room}) in"
        return [(stall.loc, f"core {subject!r} waits for {what} {end.fifo!r}, {progress}")]
    if semaphore.meaning is Meaning.FULL and len(subject.fifos) == 1 and end.kind is CORE:
        return []
    if len(subject.fifos) > 1:
        who = f"the channel shared by {listed(subject.fifos)}"
    elif len(graph.consumers(subject.fifos[0])) > 1:
        who = f"broadcast {subject.fifos[0]!r}"
    else:
        who = f"FIFO {subject.fifos[0]!r}"
    what = {
        Meaning.FULL: f"an object from {end.describe()}, {progress}",
        Meaning.FREE: f"room at {end.describe()}, where {room} {progress}",
        Meaning.OFFERED: "the host to start its transfer",
    }[semaphore.meaning]
    return [(graph.fifos[subject.fifos[0]].loc, f"{who} waits for {what}")]
