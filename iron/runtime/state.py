"""Keeping a design's on-chip state through the loss of the array.

The array is loaded afresh after a failed launch, and by the driver whenever it likes. A design with state counts its
launches on the chip (see `iron.lowering.graph.state`), so a launch shows afterwards whether it ran on the state that
the last one left. If it did not, the launches that made the state are run again from a journal, and then that one.
"""

from iron.ir.diagnostics import MAX_REPORTED, StateLost, here
from iron.lowering.graph.state import Effect, OnChipState
from iron.runtime.entry import CheckedLaunch
from iron.runtime.loaded import LoadedArray

JOURNAL_LAUNCHES = 256
JOURNAL_BYTES = 64 << 20
"""The most launches that the journal holds, and the most bytes of their inputs."""
_COUNTS = 1 << 32
_AFTER_FAILURE = "the array was loaded afresh after a failed launch"
_BY_DRIVER = "the array was loaded afresh, as it is after 5 s idle or when another program uses the NPU"


class StateKeeper:
    """Stands between a session and its array, so that no result comes from state that was lost."""

    def __init__(self, state: OnChipState, array: LoadedArray) -> None:
        self._state, self._array = state, array
        self._expected = 0
        self._failed = False
        self._journal: list[CheckedLaunch] = []
        self._journal_bytes = 0
        self._obstacle: str | None = None
        """Why the journal cannot restore the state, once it cannot."""

    def launch(self, call: CheckedLaunch) -> None:
        """Run a launch on the state that those before it left, or raise `StateLost`."""
        if self._failed:
            self._restore(_AFTER_FAILURE)
        is_initial = not self._journal and not self._obstacle
        if not self._finds_state(call) and not is_initial:
            if call.entry.writes_scratch:
                raise self._give_up(_BY_DRIVER, "this launch has already written wrong values to a scratch tensor")
            self._restore(_BY_DRIVER)
            self._repeat(call)
        self._record(call)

    def _finds_state(self, call: CheckedLaunch) -> bool:
        """Launch, and say whether the array was as the last launch left it."""
        expected, self._failed = self._expected, True
        self._array.run(call)
        self._failed = False
        count = self._array.mark() if self._state.marked else expected
        self._expected = (count + 1) % _COUNTS
        return count == expected

    def _restore(self, cause: str) -> None:
        if self._obstacle:
            raise self._give_up(cause, self._obstacle)
        self._start_afresh()
        try:
            for call in self._journal:
                self._repeat(call)
        except KeyboardInterrupt:
            self._failed = True  # Even between two launches, since the state is only half made.
            raise

    def _repeat(self, call: CheckedLaunch) -> None:
        if not self._finds_state(call):
            raise self._give_up(_BY_DRIVER, "it was lost again while it was being restored")

    def _record(self, call: CheckedLaunch) -> None:
        effect = self._state.effects[call.entry.name]
        if effect is Effect.KEEPS or self._obstacle:
            return
        if effect is Effect.REPLACES and self._journal and self._journal[-1].entry is call.entry:
            self._journal.pop()
        else:
            self._journal_bytes += sum(array.nbytes for array in call.inputs.values())
        if call.entry.uses_scratch:
            self._obstacle = "the launches that made it use a scratch tensor, so they cannot be repeated"
        elif len(self._journal) == JOURNAL_LAUNCHES or self._journal_bytes > JOURNAL_BYTES:
            self._obstacle = f"it took over {JOURNAL_LAUNCHES} launches or {JOURNAL_BYTES >> 20} MiB of inputs to make"
        if self._obstacle:
            self._journal = []
        else:
            self._journal.append(call._replace(inputs={name: array.copy() for name, array in call.inputs.items()}))

    def _start_afresh(self) -> None:
        self._array.backend.reset()
        self._expected, self._failed = 0, False

    def _give_up(self, cause: str, obstacle: str) -> StateLost:
        self._start_afresh()
        self._journal, self._journal_bytes, self._obstacle = [], 0, None
        return StateLost(
            f"the design's on-chip state is lost: {cause}",
            here(),
            [*self._state.holders[:MAX_REPORTED], (None, f"it was not restored, because {obstacle}")],
            "the next launch starts from the initial values; load the state again, or keep it in a design.scratch()",
        )
