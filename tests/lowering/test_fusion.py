"""Fusion changes how a kernel's statements are cut, and never what they compute."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import assert_same, assigning, design_of, random_design, random_interleaving, random_rearrangement

import iron
from iron.ir.kernel import Store, walk
from iron.lowering import checking


def stores(design):
    (image,) = iron.compile(design).design.cores.values()
    return [stmt for stmt in walk(image.kernel.body) if isinstance(stmt, Store)]


def assert_fusion_changes_nothing(make, inputs):
    fused = iron.compile(make()).run(**inputs)["y"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checking, "fuse", lambda kernel: kernel)
        assert_same(fused, iron.compile(make()).run(**inputs)["y"])


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.sampled_from([random_design, random_interleaving, random_rearrangement]))
def test_random_kernels_keep_their_results(seed, generate):
    assert_fusion_changes_nothing(lambda: generate(seed)[0], generate(seed)[1])


def _source_changes_between_turns(y, x):
    copy = x.copy()
    y[0::2] = copy[:32]
    copy[:] = 7
    y[1::2] = copy[32:]


def _one_turn_reads_the_other(y, x):
    y[:] = 0
    y[0::2] = x[:32]
    y[1::2] = y[0::2] + 1


def _source_changes_after_its_cast(y, x):
    copy = x.copy()
    wide = copy.astype(np.int32)
    y[:] = 0
    for _ in iron.range(2):
        y[:] += wide[::-1]
        copy += 1


@pytest.mark.parametrize(
    "body", [_source_changes_between_turns, _one_turn_reads_the_other, _source_changes_after_its_cast]
)
def test_nothing_moves_past_a_write_that_it_depends_on(body):
    spec, x = ((64,), np.int16), np.arange(64, dtype=np.int16)[None]
    assert_fusion_changes_nothing(lambda: design_of(body, spec, spec), {"x0": x})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: iron.stack([x[:32], x[32:]], -1).reshape(64),
        lambda x: iron.stack([x[:32], x[32:]], -1).reshape(64).astype(np.int32) + 1,
        lambda x: x.astype(np.int32)[::-1] * x[:1].astype(np.int32),
        lambda x: iron.round_shift(x * 3, 2),
    ],
)
def test_these_need_no_memory_between_their_steps(function):
    assert len(stores(design_of(assigning(function), ((64,), np.int32), ((64,), np.int16)))) == 1
