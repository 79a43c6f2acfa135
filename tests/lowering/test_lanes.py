"""Tensors that take turns on one channel do not make the control code grow with the data."""

import numpy as np
import pytest
from peer import assert_conforms, needs_aiecc
from support import I32

import iron
from iron import Design, ObjectFifo, core, runtime_sequence


def pairs(count, fifos, device="npu2"):
    """Rows of `k` and `v` come in turn, beside a gain for the launch. Their sums and differences leave in turn."""
    with Design("pairs", device=device) as design:
        gains, keys, out = (ObjectFifo(name, (4,), I32) for name in ("gains", "keys", "out"))
        values = ObjectFifo("values", (4,), I32) if fifos == 2 else keys

        @core
        def mix():
            key = iron.local((4,), I32)
            with gains.consume() as gain:
                for _ in iron.range(count):
                    with keys.consume() as x:
                        key[:] = x * gain
                    with values.consume() as value:
                        for sign in (1, -1):
                            with out.produce() as y:
                                y[:] = key + sign * value

        k, v = (design.input(name, (count, 4), I32) for name in "kv")
        sums, differences = (design.output(name, (count, 4), I32) for name in ("sums", "differences"))
        with runtime_sequence():
            gains.fill(design.input("gain", (4,), I32))
            for i in iron.range(count):
                keys.fill(k[i])
                values.fill(v[i])
                out.drain(sums[i])
                out.drain(differences[i])
    return iron.compile(design)


def assert_mixes(program, backend):
    given = program.sequence().sample_arguments(0, {})
    for _ in range(2):
        results = program.run(**given, backend=backend)
        np.testing.assert_array_equal(results["sums"], given["k"] * given["gain"] + given["v"])
        np.testing.assert_array_equal(results["differences"], given["k"] * given["gain"] - given["v"])


@pytest.mark.parametrize(("fifos", "device"), [(1, "npu1"), (2, "npu2")])
def test_the_control_code_is_the_same_for_any_count(fifos, device):
    program = pairs(50, fifos, device)
    assert_mixes(program, "vliw")
    assert len(pairs(5000, fifos, device).control_code) == len(program.control_code)


@pytest.mark.parametrize("fifos", [1, 2])
def test_without_idle_channels_the_host_takes_the_turns(fifos):
    assert_mixes(pairs(50, fifos, "npu1_1col"), "sim")


@needs_aiecc
@pytest.mark.parametrize("fifos", [1, 2])
def test_aiecc_derives_the_same_binaries(fifos, tmp_path):
    assert_conforms(pairs(50, fifos), tmp_path)
