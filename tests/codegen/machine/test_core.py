"""Whole cores as machine code, on the instruction simulator, against the definition of the core program."""

import os

import pytest
from core_programs import STYLES, check, random_program

from iron.device.tiles import NPU1

SEEDS = int(os.environ.get("IRON_CORE_SEEDS", "16"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_programs(seed):
    check(random_program(seed), NPU1, STYLES[seed % len(STYLES)])
