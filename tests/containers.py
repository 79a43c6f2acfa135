"""Programs to make containers of, and other people's containers, which `IRON_BINARIES` points to."""

import os
from pathlib import Path

import pytest
from random_designs import random_design

import iron

BINARIES = Path(os.environ.get("IRON_BINARIES", "absent"))
needs_binaries = pytest.mark.skipif(not BINARIES.is_dir(), reason="IRON_BINARIES names no folder of real binaries")
ROUNDS = int(os.environ.get("IRON_FUZZ", 150))


def real(pattern):
    """The real files whose paths match, of which there must be some."""
    paths = sorted(BINARIES.rglob(pattern))
    assert paths
    return paths


def programs(count, **options):
    for seed in range(count):
        try:
            yield iron.compile(random_design(seed, **options).design)
        except iron.DesignError:
            continue
