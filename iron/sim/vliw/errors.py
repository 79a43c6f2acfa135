"""What a core raises."""

from iron.device.tiles import Coord


class Fault(Exception):
    """The code did what the hardware would not do as meant, or what the simulator does not know."""

    def __init__(self, complaint: str, address: int | None = None) -> None:
        super().__init__(complaint if address is None else f"at {address:#x}, {complaint}")
        self.address = address


class CoreFault(Exception):
    """A fault of one of the array's cores."""

    def __init__(self, message: str, tile: Coord, address: int) -> None:
        super().__init__(message)
        self.tile, self.address = tile, address


class NotModelled(Exception):
    """Raised by a meaning, with the name of a mode or a form that it does not know."""
