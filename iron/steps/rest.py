"""Showing that a step leaves no word in any stream.

Nothing but a reset of the whole array would remove such a word, and the next step would take it for its own. So the
host's last waits must show that every core has been sent all its inputs, and no core may start on the next launch
before its inputs come.
"""

from collections.abc import Set

from iron.check.causality import Causality
from iron.check.launch import LiveLaunch
from iron.check.network import Meaning
from iron.check.static import in_context
from iron.ir.diagnostics import DesignError
from iron.ir.kernel import Acquire, Kernel, Loop, Release


def runs_ahead(kernel: Kernel) -> bool:
    """Whether a core may send an object before it has had to wait for one."""
    for stmt, context in in_context(kernel.body):
        if isinstance(stmt, Release) and kernel.produces[stmt.port]:
            return True
        is_certain = all(isinstance(outer, Loop) and not outer.trips.terms for outer in context)
        if isinstance(stmt, Acquire) and not kernel.produces[stmt.port] and is_certain:
            return False
    return False


def inputs_not_shown_taken(live: LiveLaunch) -> set[str]:
    """The cores that may still have an object to take when the host has received everything.

    A relay is not in the design as it was given, so the core that it serves stands for it.
    """
    network, graph = live.network, live.network.graph
    drains = {host.ready: host.words for host in network.host_channels if host.terminal and not host.terminal.sends}
    proved = Causality(network, data_only=True).closure(drains, {})
    ends = [end for name, count in live.launch.counts.items() if count is None for end in graph.consumers(name)]
    for number, (process, port) in network.givers.items():
        semaphore, given = network.semaphores[number], network.processes[process].script.given[port]
        if semaphore.meaning is Meaning.FULL and semaphore.end and proved.get(number, 0) < given:
            ends.append(semaphore.end)
    cores = (graph.cores[end.owner] for end in ends if end.owner in graph.cores and not end.produces)
    return {core.relays_for or core.name for core in cores}


def require_rest(live: LiveLaunch, reporting: Set[str]) -> None:
    """Refuse a launch that could end while a core that does not report its end has inputs to take."""
    if busy := sorted(inputs_not_shown_taken(live) - reporting):
        raise DesignError(
            f"with {live.launch.shape.describe()}, no output shows that core {busy[0]!r} has taken all its inputs",
            live.network.graph.cores[busy[0]].loc,
            hint="have the core produce its last object after it has taken the last of each input",
        )
