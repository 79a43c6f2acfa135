"""The bits with which AIE2's loads and stores choose how to address memory."""

from collections.abc import Mapping

from iron.device.isa.addressing import Modes


def by_register(codes: Mapping[str, str]) -> Modes:
    """Ways whose offset or step is in a register, from the three bits that choose each."""
    return {mode: f"ppp {'0ii' if mode == '3d' else 'iii'} {code}" for mode, code in codes.items()}


_REGISTERS = by_register({"modifier": "010", "index": "100", "2d": "110", "3d": "000"})
SHORT = {"offset": "ppp iii 011", "step": "ppp iiii 01", **_REGISTERS}
"""Of part-word accesses, of those that convert, and of vldb."""
LONG = {
    "offset": "ppp iiiiii 1010",
    "step": "ppp iiiiiii 110",
    **{mode: f"{bits} 0010" for mode, bits in _REGISTERS.items()},
    "stack": "iiiiiiiiiiii 1",
}
"""Loads and stores that change nothing have the longest immediates, and can address the stack."""
