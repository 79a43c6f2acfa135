"""The switches of whole launches, which may come in any order, and on an array that the driver has loaded afresh.

So every launch must start from what holds both after loading and after any launch. That is found as a fixed point. The
image sets the array up as the first runtime sequence leaves it, which makes its first launch like all later ones.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from iron.formats.txn import Op
from iron.steps.islands import Setup
from iron.steps.switching import Holdings, Switch, Transition, common, loading, switch_to, unknown_array

Tours = Mapping[str, Sequence[Setup]]
"""For each runtime sequence, the design of each step."""


class _Planner:
    """From its second layer on, a model goes through the same states again, so each transition is worked out once."""

    def __init__(self) -> None:
        self._states: dict[Setup | None, list[Holdings]] = defaultdict(list)
        self._transitions: dict[tuple[int, Setup], Transition] = {}

    def tour(self, start: Holdings, setups: Sequence[Setup]) -> tuple[list[Switch], Holdings]:
        switches, state = [], self._interned(start)
        for setup in setups:
            if (key := (id(state), setup)) not in self._transitions:
                switch, after = switch_to(state, setup)
                self._transitions[key] = Transition(switch, self._interned(after))
            switch, state = self._transitions[key]
            switches.append(switch)
        return switches, state

    def from_any_end(self, loaded: Holdings, tours: Tours) -> dict[str, list[Switch]]:
        start = loaded
        while True:
            planned = {name: self.tour(start, setups) for name, setups in tours.items()}
            known = common([start, *(end for _, end in planned.values())])
            if known == start:
                return {name: switches for name, (switches, _) in planned.items()}
            start = known

    def _interned(self, state: Holdings) -> Holdings:
        alike = self._states[state.current]
        known = next((each for each in alike if each == state), None)
        if known is None:
            alike.append(state)
        return known or state


def plan_switches(tours: Tours) -> tuple[list[Op], dict[str, list[Switch]]]:
    """What the image writes, and the switch before each step."""
    planner, fresh = _Planner(), unknown_array(setup for setups in tours.values() for setup in setups)
    first = next((setups for setups in tours.values() if setups), ())
    everything = [setup for setups in tours.values() for setup in setups]
    _, loaded = planner.tour(fresh, [*everything, *first])
    return loading(fresh, loaded), planner.from_any_end(loaded, tours)


def switches_without_image(tours: Tours) -> dict[str, list[Switch]]:
    """For an array that starts empty, so that each launch writes all that it needs."""
    return _Planner().from_any_end(unknown_array(setup for setups in tours.values() for setup in setups), tours)
