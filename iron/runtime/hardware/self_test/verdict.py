"""The outcome of the self-test on one machine."""

from msgspec import Struct

_MOST_NAMED = 5


class Failure(Struct, frozen=True):
    """A probe that did not do on the NPU what it does on the simulator."""

    probe: str
    listing: list[str]
    data: bytes
    expected: bytes
    found: bytes | None
    """None if the launch never ended."""


class Suspect(Struct, frozen=True):
    """An instruction form, a bundle format or a loop shape, with the failures that it explains."""

    name: str
    failures: list[Failure]
    is_hardware_loop: bool = False

    def __str__(self) -> str:
        hangs = any(failure.found is None for failure in self.failures)
        return f"{self.name} {'hangs the core' if hangs else 'gives a wrong result'}"


class Verdict(Struct, frozen=True):
    """What the self-test found on one NPU with one version of its firmware."""

    device: str
    firmware: str
    probes: int
    passed: int
    faults: list[Suspect]

    @property
    def fatal_faults(self) -> list[Suspect]:
        """Those that the back end cannot do without."""
        return [fault for fault in self.faults if not fault.is_hardware_loop]

    def summary(self) -> str:
        """The faults that matter most, in one line."""
        faults = self.fatal_faults or self.faults
        more = f"; and {len(faults) - _MOST_NAMED} more" if len(faults) > _MOST_NAMED else ""
        return "; ".join(map(str, faults[:_MOST_NAMED])) + more
