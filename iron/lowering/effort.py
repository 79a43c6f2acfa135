"""A bound on the work that goes into fitting one design, so that a design that cannot fit is refused quickly.

Work is counted in steps and not by the clock, so the same design gives the same answer on every machine.
A step is about as much as trying one move of the placer.
"""

STEPS = 20_000


class Effort:
    """The steps that are left. The searches charge it as they go, and stop when it runs out."""

    def __init__(self, steps: float = STEPS, whole: "Effort | None" = None) -> None:
        self.left, self._whole = steps, whole

    @property
    def exhausted(self) -> bool:
        return self.left <= 0

    def spend(self, steps: float) -> None:
        self.left -= steps
        if self._whole:
            self._whole.spend(steps)

    def share(self, fraction: float) -> "Effort":
        """A part of what is left, for one search. What that search spends is charged here too."""
        return Effort(self.left * fraction, self)
