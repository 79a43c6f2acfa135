"""Host memory as a processor-sharing queue: the transfers under way get equal parts of its bandwidth."""

from collections.abc import Container
from heapq import heapify, heappop, heappush
from math import ceil, inf


class SharedBandwidth:
    """Says when each transfer ends. Transfers are known by the number of the process that waits for them."""

    def __init__(self, duplex: float) -> None:
        """`duplex` is the bandwidth of reads and writes together, as a multiple of that of either alone."""
        self._duplex, self._reads = duplex, 0
        self._slowdown = 1.0
        """How many times as long each transfer takes as it would on its own."""
        self.time = 0.0
        self.served = 0.0
        """The service that a transfer would have had by `time`, had it been under way from the start."""
        self.transfers: list[tuple[float, int, bool]] = []
        """A heap of (the value of `served` at which it is complete, process, whether it reads)."""
        self.next_end = inf

    def start(self, now: int, process: int, cycles: float, reads: bool) -> None:
        """Add a transfer that would take `cycles` on its own."""
        self.advance(now)
        heappush(self.transfers, (self.served + cycles, process, reads))
        if reads:
            self._reads += 1
        self._share_out()

    def finish_next(self) -> tuple[int, int]:
        """Remove the transfer that ends next, and return its time and process."""
        self.advance(self.next_end)
        _, process, reads = heappop(self.transfers)
        if reads:
            self._reads -= 1
        self._share_out()
        return ceil(self.time), process

    def advance(self, now: float) -> None:
        if self.transfers:
            self.served += (now - self.time) / self._slowdown
        self.time = now

    def owed(self) -> dict[int, float]:
        """The service that each process has yet to get."""
        return {process: end - self.served for end, process, _ in self.transfers}

    def skip(self, cycles: int, served: float, periodic: Container[int]) -> None:
        """Jump ahead. The transfers of `periodic` processes are as far along as before; the others get on."""
        self.transfers = [
            (end + served if process in periodic else end, process, reads) for end, process, reads in self.transfers
        ]
        heapify(self.transfers)
        self.time += cycles
        self.served += served
        self._share_out()

    def _share_out(self) -> None:
        if not self.transfers:
            self.next_end = inf
            return
        count = len(self.transfers)
        self._slowdown = max(self._reads, count - self._reads, count / self._duplex)
        owed = self.transfers[0][0] - self.served
        self.next_end = self.time + owed * self._slowdown if owed > 0 else self.time
