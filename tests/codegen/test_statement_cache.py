"""The cache of vectorised statements on disk."""

import pytest
from kernels import random_design
from random_products import random_product

import iron
from iron.codegen.plan import plan
from iron.codegen.vector import cache
from iron.codegen.vector.vectorise import TARGETS
from iron.device.tiles import NPU2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", [random_design, random_product])
def test_a_statement_comes_back_as_it_was_made_and_a_damaged_one_is_made_again(make, seed, tmp_path, monkeypatch):
    (core,) = iron.compile(make(seed, "npu2")[0]).design.cores.values()
    monkeypatch.setenv("IRON_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_outcome", cache._outcome.__wrapped__)

    def planned():
        made = plan.__wrapped__(core.kernel, TARGETS[NPU2])
        return made.calls, made.scalar

    cold = planned()
    with monkeypatch.context() as warm:
        warm.delattr(cache, "vectorise")
        assert planned() == cold
    entries = list(tmp_path.glob("statements/*/*"))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-3])
    assert entries and planned() == cold
