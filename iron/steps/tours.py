"""The switches of whole launches, which may come in any order, and on an array that the driver has loaded afresh.

So every launch must start from what holds both after loading and after any launch. That is found as a fixed point.

The lightest runtime sequence, such as a decode beside a prefill, is likely to be launched most, and can least afford to
load programs. So the image sets the array up as that one leaves it, and much heavier ones put its programs back.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from iron.formats.txn import Op
from iron.steps.islands import Setup
from iron.steps.switching import Holdings, Switch, Transition, common, loading, restoring, switch_to, unknown_array

Tours = Mapping[str, Sequence[Setup]]
"""For each runtime sequence, the design of each step."""


_MUCH_HEAVIER = 2


class SwitchPlan(NamedTuple):
    """The switches of one runtime sequence."""

    before_steps: Sequence[Switch]
    at_end: Switch


Plans = Mapping[str, SwitchPlan]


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

    def from_any_end(self, loaded: Holdings, tours: Tours, restored: Mapping[str, Mapping[int, bytes]]) -> Plans:
        """`restored` has the lines of program memory that some of the sequences must leave behind."""
        start = loaded
        while True:
            plans, ends = {}, []
            for name, setups in tours.items():
                switches, end = self.tour(start, setups)
                last, end = restoring(end, restored.get(name, {}))
                plans[name] = SwitchPlan(switches, last)
                ends.append(end)
            known = common([start, *ends])
            if known == start:
                return plans
            start = known

    def _interned(self, state: Holdings) -> Holdings:
        alike = self._states[state.current]
        known = next((each for each in alike if each == state), None)
        if known is None:
            alike.append(state)
        return known or state


def plan_switches(tours: Tours) -> tuple[list[Op], Plans]:
    """What the image writes, and the switches of launches on it."""
    everything = [setup for setups in tours.values() for setup in setups]
    lightest = min(filter(None, tours.values()), key=_weight, default=())
    planner, fresh = _Planner(), unknown_array(everything)
    _, loaded = planner.tour(fresh, [*everything, *lightest])
    needed = {address for setup in set(lightest) for island in setup.islands for address in island.lines}
    lines = {address: loaded.lines[address] for address in needed}
    heavier = [name for name, setups in tours.items() if _weight(setups) > _MUCH_HEAVIER * _weight(lightest)]
    return loading(fresh, loaded), planner.from_any_end(loaded, tours, dict.fromkeys(heavier, lines))


def switches_without_image(tours: Tours) -> Plans:
    """For an array that starts empty, so that each launch writes all that it needs."""
    return _Planner().from_any_end(unknown_array(setup for setups in tours.values() for setup in setups), tours, {})


def _weight(setups: Sequence[Setup]) -> int:
    return sum(len(setup.design.cores) for setup in setups)
