"""Host memory as a processor-sharing queue: the transfers under way get equal parts of one bandwidth."""

from collections.abc import Container
from heapq import heapify, heappop, heappush
from math import ceil, inf


class SharedBandwidth:
    """Says when each transfer ends. Transfers are known by the number of the process that waits for them."""

    def __init__(self) -> None:
        self.time = 0.0
        self.served = 0.0
        """The service that a transfer would have had by `time`, had it been under way from the start."""
        self.transfers: list[tuple[float, int]] = []
        """A heap of (the value of `served` at which it is complete, process)."""
        self.next_end = inf

    def start(self, now: int, process: int, cycles: float) -> None:
        """Add a transfer that would take `cycles` on its own."""
        self.advance(now)
        heappush(self.transfers, (self.served + cycles, process))
        self._find_next_end()

    def finish_next(self) -> tuple[int, int]:
        """Remove the transfer that ends next, and return its time and process."""
        self.advance(self.next_end)
        _, process = heappop(self.transfers)
        self._find_next_end()
        return ceil(self.time), process

    def advance(self, now: float) -> None:
        if self.transfers:
            self.served += (now - self.time) / len(self.transfers)
        self.time = now

    def owed(self) -> dict[int, float]:
        """The service that each process has yet to get."""
        return {process: end - self.served for end, process in self.transfers}

    def skip(self, cycles: int, served: float, periodic: Container[int]) -> None:
        """Jump ahead. The transfers of `periodic` processes are as far along as before; the others get on."""
        self.transfers = [(end + served if process in periodic else end, process) for end, process in self.transfers]
        heapify(self.transfers)
        self.time += cycles
        self.served += served
        self._find_next_end()

    def _find_next_end(self) -> None:
        if self.transfers:
            self.next_end = self.time + max(0.0, self.transfers[0][0] - self.served) * len(self.transfers)
        else:
            self.next_end = inf
