"""Streams whose number of objects is given at each launch."""

import numpy as np
import pytest
from support import I32

import iron
from iron import Design, Parameter
from iron.library import Stream, convolve, linear

IMAGE = np.random.default_rng(0).integers(-99, 99, (24, 32), I32)


@pytest.mark.parametrize(("device", "backend"), [("npu1", "sim"), ("npu2", "vliw")])
def test_every_part_follows_a_run_time_height(device, backend):
    with Design("rows", device=device) as design:
        height = Parameter("height", I32, bounds=(0, 24))
        x, gains = design.input("x", IMAGE.shape, I32), design.input("gains", (24, 1), I32)
        pieces, row_gains = Stream.load(x[:height], (8,)), Stream.load(gains[:height], (1,))
        bias = Stream.whole(design.input("bias", (8,), I32))
        scaled = pieces.map(lambda piece, gain, b: piece * gain + b, row_gains, bias)
        halves = Stream.join([half.map(lambda h: -h) for half in scaled.split(2)])
        both = halves.map(lambda a, b: a + 2 * b, scaled.buffered(4))
        both.store(design.output("y", IMAGE.shape, I32)[:height])
        both.fold(lambda total, piece: total + piece, np.zeros(8, I32)).store(design.output("sum", (8,), I32))
    program = iron.compile(design)
    assert program.unchecked == []
    for rows in (24, 0, 7):
        result = program.run(x=IMAGE, gains=IMAGE[:, :1], bias=IMAGE[0, :8], height=rows, backend=backend)
        expected = (IMAGE * IMAGE[:, :1] + np.tile(IMAGE[0, :8], 4))[:rows]
        np.testing.assert_array_equal(result["y"][:rows], expected)
        np.testing.assert_array_equal(result["sum"], expected.reshape(-1, 8).sum(0))


def test_a_length_must_make_whole_objects_though_neither_bound_does():
    with Design("samples") as design:
        length = Parameter("length", I32, bounds=(1, 700))
        x, y = design.input("x", (768,), I32), design.output("y", (768,), I32)
        Stream.load(x[:length], (64,)).map(lambda block: block + 1).store(y[:length])
    program, samples = iron.compile(design), IMAGE.ravel()
    assert program.sequence().sizes_of() == {"length": 640}
    np.testing.assert_array_equal(program.run(x=samples, length=128)["y"][:128], samples[:128] + 1)
    with pytest.raises(iron.LaunchError, match="1 object and 36 left over"):
        program.run(x=samples, length=100)


def test_a_product_and_a_convolution_follow_a_run_time_height():
    image, weights = IMAGE.astype(np.int8).reshape(24, 4, 8), np.arange(-96, 96, dtype=np.int8).reshape(3, 1, 8, 8)
    with Design("filters") as design:
        height = Parameter("height", I32, bounds=(3, 24))
        rows, w = Stream.load(design.input("x", image.shape, np.int8)[:height], (4, 8)), design.constant("w", weights)
        linear(rows, w[0, 0], out_dtype=I32).store(design.output("product", image.shape, I32)[:height])
        convolve(rows, Stream.whole(w), out_dtype=I32).store(design.output("filtered", image.shape, I32)[: height - 2])
    results, taps = iron.compile(design).run(x=image, height=9), image.astype(I32) @ weights
    np.testing.assert_array_equal(results["product"][:9], taps[0, :9])
    np.testing.assert_array_equal(results["filtered"][:7], taps[0, :7] + taps[1, 1:8] + taps[2, 2:9])
