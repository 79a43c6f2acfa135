"""The parts of a network that could deadlock, so that the rest need not be run.

Take the graph whose vertices are processes and whose edges are the ports that join them. Two processes never
wait for each other over one port: a FIFO is not both full and empty. So a deadlock needs a cycle in this graph,
and lies in its 2-core, which is what remains when vertices with a single edge are removed over and over.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from iron.dataflow.script import Process, Script

_Neighbours = dict[int, tuple[int, int]]
"""For each port of a process, the process and the port at the other end."""


def cyclic_components(processes: Sequence[Process[int]]) -> list[dict[int, Process[int]]]:
    """The connected components of the 2-core, each as its processes by number.

    Their scripts keep only the ports within the component. Components can be run apart, so that their periods
    need not agree.
    """
    neighbours = _neighbours(processes)
    _prune_leaves(neighbours)
    restricted = cache(Script.only)
    components = []
    unvisited = {number for number, own in enumerate(neighbours) if own}
    while unvisited:
        members = [min(unvisited)]
        unvisited.remove(members[0])
        for member in members:
            reached = unvisited.intersection(other for other, _ in neighbours[member].values())
            unvisited -= reached
            members += reached
        component = {}
        for member in sorted(members):
            process, ports = processes[member], frozenset(neighbours[member])
            component[member] = Process(restricted(process.script, ports, ports), process.ports)
        components.append(component)
    return components


def _neighbours(processes: Sequence[Process[int]]) -> list[_Neighbours]:
    users = defaultdict[int, list[tuple[int, int]]](list)
    for number, process in enumerate(processes):
        for port in process.script.taken:
            users[process.source(port)].append((number, port))
        for port in process.script.given:
            users[process.target(port)].append((number, port))
    neighbours: list[_Neighbours] = [{} for _ in processes]
    for ends in users.values():
        if len(ends) == 2:
            for (number, port), other_end in zip(ends, reversed(ends), strict=True):
                neighbours[number][port] = other_end
    return neighbours


def _prune_leaves(neighbours: list[_Neighbours]) -> None:
    candidates = list(range(len(neighbours)))
    for number in candidates:
        # A process that is joined to itself uses two ports for it, and so is never a leaf.
        if len(neighbours[number]) == 1:
            _, (other, port) = neighbours[number].popitem()
            del neighbours[other][port]
            candidates.append(other)
