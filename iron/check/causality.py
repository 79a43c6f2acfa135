"""What must have happened before something else can: the least progress that an event needs.

Lowering asks this to find waits that are safe in control code, and the hazard check to prove that an update in
place reads each word before it writes it. Progress is counted in the units given to each semaphore.
"""

from collections.abc import Mapping
from math import gcd

from iron.check.network import HostChannel, Network
from iron.dataflow.script import CountedLoop, units_given, units_taken

_MOST_OBJECTS = 50_000
"""How many objects are followed one by one through a dataflow that has no short period."""


class Causality:
    """Answers for a network that is known to finish."""

    def __init__(self, network: Network, data_only: bool) -> None:
        """With `data_only`, answers hold on hardware with roomy streams: they are proofs, not needs."""
        self.network = network
        self._initial = network.initial_values(network.graph.depths)
        self._leads: dict[tuple[int, ...], bool] = {}
        self._givers = {
            semaphore: (number, port)
            for semaphore, (number, port) in network.givers.items()
            if not isinstance(network.processes[number].subject, HostChannel)
        }
        """Only those on the array: the host is where questions end."""
        self._inputs: list[dict[int, int]] = []
        """For each process, the semaphores that it depends on, by port."""
        for process in network.processes:
            sources = {port: process.source(port) for port in process.script.taken}
            if data_only:
                sources = {port: source for port, source in sources.items() if network.semaphores[source].carries_data}
            self._inputs.append(sources)

    def closure(self, wanted: Mapping[int, int], known: Mapping[int, int]) -> dict[int, int]:
        """The units that must be given to each semaphore, beyond those `known`, before the `wanted` ones can be."""
        needed = {semaphore: units for semaphore, units in wanted.items() if units > known.get(semaphore, 0)}
        queue, queued = list(needed), set(needed)
        for semaphore in queue:
            queued.discard(semaphore)
            if semaphore not in self._givers:
                continue
            giver, port = self._givers[semaphore]
            taken = self.network.processes[giver].script.taken_before(port, needed[semaphore])
            for port, source in self._inputs[giver].items():
                units = taken[port] - self._initial[source]
                if units > (needed.get(source) or known.get(source, 0)):
                    needed[source] = units
                    if source not in queued:
                        queued.add(source)
                        queue.append(source)
        return needed

    def lead(self, fill: int, read: int, drain: int, written: int, words: int, word_by_word: bool) -> bool:
        """Whether `words` of a fill are all read before a drain starts or, if so asked, each before its twin.

        `fill` and `drain` are placeholders, which must have channels of their own. `read` and `written` are the
        words that they have moved before.
        """
        source, sink = self.network.channels[fill], self.network.channels[drain]
        if not (source.words and sink.words):
            return False

        def read_before(word: int) -> int:
            return self.closure({sink.ready: word + 1}, {}).get(source.offered, 0)

        if not word_by_word:
            return read_before(written) >= read + words
        period = self._period(source, sink)
        shift = min(read, written) // period * period
        read, written, words = read - shift, written - shift, min(words, period)
        key = (fill, read, drain, written, words)
        if key not in self._leads:
            # What has been read before one word is written covers all the words up to its own twin.
            done = 0
            for _ in range(_MOST_OBJECTS):
                if done >= words or (safe := read_before(written + done) - read) <= done:
                    break
                done = safe
            self._leads[key] = done >= words
        return self._leads[key]

    def _period(self, source: HostChannel, sink: HostChannel) -> int:
        """The words after which the path from a fill to a drain repeats itself."""
        path, times = self._between(source.offered, sink.ready), 0
        for number in {self._givers[semaphore][0] for semaphore in path if semaphore in self._givers}:
            process = self.network.processes[number]
            takes = [port for port in process.script.taken if process.source(port) in path]
            gives = [port for port in process.script.given if process.target(port) in path]
            on_path = [
                node
                for node in process.script.nodes
                if any(units_taken(node, port) for port in takes) or any(units_given(node, port) for port in gives)
            ]
            one_loop = on_path[0] if len(on_path) == 1 else None
            times = gcd(times, one_loop.trips if isinstance(one_loop, CountedLoop) else 1)
        return sink.words // times if times and source.words == sink.words else max(source.words, sink.words)

    def _between(self, first: int, last: int) -> set[int]:
        """The semaphores on any path of dependences from one to another."""
        dependents: dict[int, list[int]] = {last: []}
        upstream = [last]
        for semaphore in upstream:
            if semaphore in self._givers:
                giver, _ = self._givers[semaphore]
                for source in self._inputs[giver].values():
                    if source not in dependents:
                        upstream.append(source)
                    dependents.setdefault(source, []).append(semaphore)
        path, pending = {first}, [first]
        while pending:
            reached = set(dependents.get(pending.pop(), ())) - path
            path |= reached
            pending += reached
        return path
