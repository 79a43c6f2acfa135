"""What a core asks of the tile and the array around it."""

from iron.sim.vliw.errors import Fault

CASCADE_BYTES = 64


class Surroundings:
    """Those of a core by itself: every lock is free, and nothing else is there. The array's cores override it all."""

    def __init__(self) -> None:
        self.lock_operations: list[tuple[str, int, int]] = []
        """Each as ("acq" or "rel", lock, value)."""

    def acquire(self, lock: int, value: int) -> bool:
        """Returns whether it was granted. If not, the core asks again when it next runs."""
        self.lock_operations.append(("acq", lock, value))
        return True

    def release(self, lock: int, value: int) -> None:
        self.lock_operations.append(("rel", lock, value))

    def read_cascade(self) -> bytes | None:
        """None if nothing has come."""
        return None

    def write_cascade(self, data: bytes) -> bool:
        """Returns whether there was room."""
        return False

    def read_stream(self) -> tuple[int, bool] | None:
        """A word, and whether it ends a packet. None if nothing has come."""
        return None

    def write_stream(self, word: int, last: bool) -> bool:
        """Returns whether there was room."""
        return False

    def read_register(self, address: int) -> int:
        """One of the tile's own registers, over the processor bus."""
        raise Fault(f"reads register {address:#x}, but the core has no tile")

    def write_register(self, address: int, word: int) -> None:
        raise Fault(f"writes register {address:#x}, but the core has no tile")

    def was_delivered(self, address: int) -> bool:
        """Whether anything but a core has written the word of data memory at this address."""
        return True
