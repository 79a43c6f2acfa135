"""Buffers that a core's code uses in one cycle lie in different banks."""

from itertools import pairwise

import numpy as np
import pytest
from kernels import assigning, design_of

import iron
from iron.device.tiles import Coord
from iron.ir.diagnostics import Loc
from iron.lowering.fit.banks import BANK_BYTES, RequestBytes, Rivalry
from iron.lowering.fit.memory import Request, choose_addresses

TILE = Coord(0, 2)


def banks_of(program):
    """For each port of the one core, the bank of each of its buffers."""
    (core,) = program.design.cores.values()
    return [[slot.address // BANK_BYTES for slot in port.slots] for port in core.ports]


def test_the_buffers_of_a_sum_that_are_in_use_together_are_apart(generation):
    spec = ((1024,), np.int32)
    program = iron.compile(design_of(assigning(np.add), spec, spec, spec, device=generation.name, objects=4))
    banks = banks_of(program)
    assert [len(set(together)) for together in zip(*banks, strict=True)] == [3, 3]


@pytest.mark.parametrize("nbytes", [2048, 10240])
def test_rivals_are_parted_even_where_memory_is_nearly_full(nbytes):
    sizes = [nbytes, nbytes, 6144, 6144, 6144, 6144, 16384]
    requests = [Request(f"buffer {n}", Loc("design.py", 1), size, [TILE]) for n, size in enumerate(sizes)]
    pairs = [(0, 2), (1, 3), (0, 1), (4, 5), (2, 6)]
    rivalries = [Rivalry(RequestBytes(a, 0, sizes[a]), RequestBytes(b, 0, sizes[b]), 100) for a, b in pairs]
    plain, parted = (choose_addresses(TILE, requests, 1024, given) for given in ((), rivalries))
    before, after = (
        sum(each.stalls(dict(enumerate(addresses))) for each in rivalries) for addresses in (plain, parted)
    )
    assert after == 0 or after < before
    ends = sorted((start, start + size) for start, size in zip(parted, sizes, strict=True))
    assert ends[0][0] >= 1024 and ends[-1][1] <= 4 * BANK_BYTES
    assert all(low[1] <= high[0] for low, high in pairwise(ends))
