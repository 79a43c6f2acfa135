"""Setting the control registers that instructions need, such as the rounding mode, as seldom as may be."""

from collections import defaultdict

from iron.codegen.machine.code import DEFINE, USE, Code, Item, Register, Repeat, codes
from iron.codegen.machine.cycles import Called
from iron.codegen.machine.target import Target

_CALLERS = ("crsat", "crrnd")
"""A C++ kernel sets these when it likes and expects them to stay. Peano sets the others wherever it needs them."""


def set_modes(items: list[Item], target: Target, restores: bool) -> None:
    """Add the moves that give each instruction its `modes`. With `restores`, the caller gets its own back."""
    needs = _needs(items)
    if not needs:
        return
    _set_within(items, {}, target)
    if restores:
        assert isinstance(items[0], Code) and items[0].family is DEFINE
        assert isinstance(items[-2], Code) and items[-2].family is USE
        for name in _CALLERS:
            if name in needs:
                saved = Register("r").whole
                items.insert(1, target.code("mov", saved, name))
                items.insert(-2, target.code("mov", name, saved))


def _needs(items: list[Item]) -> dict[str, set[int]]:
    needs = defaultdict(set)
    for code in codes(items):
        for name, value in (code.modes or {}).items():
            needs[name].add(value)
    return needs


def _set_within(items: list[Item], known: dict[str, int], target: Target) -> None:
    """`known` has the values that the registers are sure to have, before the items and then after them."""
    result: list[Item] = []

    def ensure(name: str, value: int) -> None:
        if known.get(name) != value:
            known[name] = value
            # The jump over a conditional's body stays last in its block.
            position = len(result) - 1 if result and _is_skip(result[-1]) else len(result)
            result.insert(position, target.code("mov", name, value))

    for item in items:
        if isinstance(item, Code):
            for name, value in (item.modes or {}).items():
                ensure(name, value)
            if isinstance(item.step, Called):
                known.clear()
        else:
            inner: list[Item] = [item]
            needs = _needs(inner)
            calls = any(isinstance(code.step, Called) for code in codes(inner))
            for name, values in needs.items():
                if len(values) == 1 and not calls:
                    ensure(name, *values)
                else:
                    known.pop(name, None)
            if calls:
                known.clear()
            if needs:
                _set_within(item.body, dict(known), target)
            if needs and isinstance(item, Repeat):
                _set_within(item.setup, dict(known), target)
        result.append(item)
    items[:] = result


def _is_skip(item: Item) -> bool:
    return isinstance(item, Code) and item.family.name == "jz"
