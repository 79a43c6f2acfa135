"""Showing that a step leaves no word in any stream.

Nothing but a reset of the whole array would remove such a word, and the next step would take it for its own. So the
host's last waits must show that every core has been sent all its inputs, and no core may start on the next launch
before its inputs come.
"""

from collections import defaultdict

from iron.check.causality import Causality
from iron.check.launch import LiveLaunch
from iron.check.network import Meaning
from iron.check.static import in_context
from iron.ir.kernel import Acquire, Kernel, Loop, Release
from iron.ir.physical import PhysicalDesign

_WORDS_IN_A_SWITCH, _WORDS_IN_A_DMA = 8, 32
"""The most that a stream holds in each: AM020's figure, and twice what has been measured."""


def runs_ahead(kernel: Kernel) -> bool:
    """Whether a core may send an object before it has had to wait for one."""
    for stmt, context in in_context(kernel.body):
        if isinstance(stmt, Release) and kernel.produces[stmt.port]:
            return True
        is_certain = all(isinstance(outer, Loop) and not outer.trips.terms for outer in context)
        if isinstance(stmt, Acquire) and not kernel.produces[stmt.port] and is_certain:
            return False
    return False


def inputs_not_shown_taken(live: LiveLaunch) -> dict[str, set[str]]:
    """The cores that may still have an object to take when the host has received everything, with those FIFOs."""
    network, graph = live.network, live.network.graph
    drains = {host.ready: host.words for host in network.host_channels if host.terminal and not host.terminal.sends}
    proved = Causality(network, data_only=True).closure(drains, {})
    ends = [end for name, count in live.launch.counts.items() if count is None for end in graph.consumers(name)]
    for number, (process, port) in network.givers.items():
        semaphore, given = network.semaphores[number], network.processes[process].script.given[port]
        if semaphore.meaning is Meaning.FULL and semaphore.end and proved.get(number, 0) < given:
            ends.append(semaphore.end)
    waiting = defaultdict(set)
    for end in ends:
        if end.owner in graph.cores and not end.produces:
            waiting[end.owner].add(end.fifo)
    return waiting


def only_trailing(design: PhysicalDesign, live: LiveLaunch) -> set[str]:
    """Those of such cores whose inputs are all broadcasts that another core is shown to have taken.

    A broadcast goes at the pace of its slowest receiver. So if the last object is longer than the stream can hold,
    each receiver has begun on it, and gets the rest at once: long before the other core's output has reached the host.
    """
    waiting, graph = inputs_not_shown_taken(live), design.graph
    delivered = set()
    for route in design.routes:
        room = len(route.hops) * _WORDS_IN_A_SWITCH + _WORDS_IN_A_DMA
        for name in (name for name in route.fifos if graph.fifos[name].words > room):
            cores = (end.owner for end in graph.consumers(name) if end.owner in graph.cores)
            if any(name not in waiting.get(core, ()) for core in cores):
                delivered.add(name)
    return {core for core, fifos in waiting.items() if fifos <= delivered}
