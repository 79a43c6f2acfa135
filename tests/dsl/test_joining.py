"""Joining tiles, and reinterpreting their bytes."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import one_core, refused

import iron
from iron import Design, ObjectFifo, core, runtime_sequence

TYPES = [np.int8, np.uint8, np.int16, np.uint16, np.int32, iron.bfloat16, np.float32]


def agrees(function, x):
    """Whether `function(module, x)` gives the same bytes in a core as in NumPy."""
    expected = function(np, x)

    def body(a, b):
        b[:] = function(iron, a)

    return one_core(body, x, expected.shape, expected.dtype).tobytes() == expected.tobytes()


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concatenate_and_stack(axis):
    x = np.arange(48, dtype=np.int16).reshape(2, 4, 6)
    assert agrees(lambda m, a: m.concatenate([a * 2, a, a[::-1].astype(np.int32)], axis), x)
    assert agrees(lambda m, a: m.stack([a[0] + 1, a[1], a[0]], axis), x)


def test_parts_of_different_lengths_and_scalars():
    x = np.arange(24, dtype=np.int32).reshape(4, 6)
    assert agrees(lambda m, a: m.concatenate([a[:, 5:], a[:, :5]], 1), x)
    assert agrees(lambda m, a: m.stack([a.min(), a.max()]), x)


@settings(max_examples=30)
@given(st.sampled_from(TYPES), st.sampled_from(TYPES), st.binary(min_size=48, max_size=48))
def test_a_view_keeps_the_bytes(old, new, data):
    assert agrees(lambda _, a: a.view(new), np.frombuffer(data, old).reshape(3, -1))


def test_fill_bytes_mixes_types_on_one_fifo():
    with Design("mixed") as design:
        xs, ys = ObjectFifo("xs", (16,), np.int8), ObjectFifo("ys", (4,), np.float32)

        @core
        def weigh():
            with xs.consume() as scales, xs.consume() as counts, ys.produce() as y:
                y[:] = scales.view(np.float32) * counts[:4]

        with runtime_sequence():
            xs.fill_bytes(design.input("scales", (4,), np.float32))
            xs.fill(design.input("counts", (16,), np.int8))
            ys.drain(design.output("y", (4,), np.float32))
    scales, counts = np.array([0.1, -2.5, 1e20, 3], np.float32), np.arange(1, 17, dtype=np.int8)
    assert np.array_equal(iron.compile(design).run(scales=scales, counts=counts)["y"], scales * counts[:4])


def test_refusals():
    x = np.zeros((4, 6), np.int8)
    with refused("(4, 6) and (6, 4)", "only in axis 0"):
        one_core(lambda a, b: iron.concatenate([a, a.T]), x)  # here
    with refused("different shapes, (4, 6) and (6,)"):
        one_core(lambda a, b: iron.stack([a, a[0]]), x)  # here
    with refused("one or more tiles"):
        one_core(lambda a, b: iron.stack([]), x)  # here
    with refused("cannot view int8 (4, 6) as int32"):
        one_core(lambda a, b: a.view(np.int32), x)  # here


def test_a_users_library_reports_at_its_callers_line(tmp_path, monkeypatch):
    source = (
        "import iron\ndef check(): raise iron.Design.current().error('too big', 'shrink it')\ndef part(): check()\n"
    )
    (tmp_path / "some_parts.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    from some_parts import part

    del sys.modules["some_parts"]
    with Design("user") as design, refused("too big", "shrink it"):
        part()  # here
    with refused("in the same file"):
        raise design.error("in the same file")  # here
