"""Kernels in C++: their declaration, their stack (pitfall P16) and their twins."""

import re

import numpy as np
import pytest
from hardware_designs import calling, unary
from peer import assert_conforms, core_ir, needs_aiecc
from support import I32, host, one_core, refused

import iron
from iron import Design, ExternalKernel, In, InOut, ObjectFifo, Out, core

X = np.arange(16, dtype=I32)


def negate(x, y):
    y[:] = -x


@pytest.mark.parametrize("device", ["npu1", "npu2"])
def test_twins_run_in_order_in_every_launch(device):
    kernels = unary("negate", "k.cc", twin=negate), unary("sums", "k.cc", twin=lambda x, y: np.cumsum(x, out=y))
    program = iron.compile(calling(*kernels, device=device))
    for x in (X, X * 3, X - 9):
        np.testing.assert_array_equal(program.run(src=x)["dst"], np.cumsum(-x))


def test_parts_of_tiles_expressions_and_scalars():
    def axpy(x, y, factor):
        assert x.flags.c_contiguous and y.flags.c_contiguous
        y += x * factor

    kernel = ExternalKernel("axpy", "k.cc", [In((4,), I32), InOut((4,), I32), I32], twin=axpy)

    def body(x, y):
        y[:] = 1
        for i in iron.range(4):
            kernel(x[i] + 1, y[:, i], i)
        kernel(x[:, 0], y[0], x[3, 3])
        kernel(iron.constant(np.arange(4, dtype=I32)), y[1], -2)

    x = X.reshape(4, 4)
    expected = 1 + (x + 1).T * np.arange(4)
    expected[:2] += [x[:, 0] * 15, np.arange(4) * -2]
    np.testing.assert_array_equal(one_core(body, x), expected)


def test_a_tile_passed_twice_is_read_from_a_copy():
    reverse = unary("reverse", "k.cc", twin=lambda x, y: np.copyto(y, x[::-1]))
    with Design("aliased") as design:
        ys = ObjectFifo("ys", (16,), I32)

        @core
        def work():
            with ys.produce() as y:
                y[:] = X
                reverse(y, y)

        host(design, drains={ys: 1})
    program = iron.compile(design)
    np.testing.assert_array_equal(program.run()["ys"][0], X[::-1])
    assert len(set(re.search(r"func.call @reverse\((.*?), (.*?)\)", program.mlir).groups())) == 2


def test_a_twin_sees_the_logical_order_of_a_tiled_fifo():
    kernel = ExternalKernel("k", "k.cc", [In((4, 4), I32), Out((4, 4), I32)], twin=lambda x, y: np.copyto(y, x.T))
    with Design("tiled") as design:
        xs, ys = (ObjectFifo(n, (4, 4), I32, layout=iron.tiled(2, 2)) for n in ("xs", "ys"))

        @core
        def work():
            with xs.consume() as x, ys.produce() as y:
                kernel(x, y)

        host(design, {xs: 1}, {ys: 1})
    np.testing.assert_array_equal(iron.compile(design).run(xs=X.reshape(1, 4, 4))["ys"][0], X.reshape(4, 4).T)


def test_no_twin_compiles_and_cannot_be_simulated():
    program = iron.compile(calling(unary("opaque", "k.o")))
    assert 'link_with = "k.o"' in program.mlir
    with pytest.raises(iron.SimulationError, match=r"(?s)kernel 'opaque' has no NumPy twin.*twin="):
        program.run(src=X)


def test_a_twin_must_write_its_outputs_and_only_those():
    with pytest.raises(iron.SimulationError, match="twin of kernel 'k' returned its result"):
        iron.compile(calling(unary("k", "k.cc", twin=lambda x, y: -x))).run(src=X)
    with pytest.raises(ValueError, match="read-only"):
        iron.compile(calling(unary("k", "k.cc", twin=lambda x, y: x.fill(0)))).run(src=X)


def test_p16_a_stack_that_is_too_small_is_refused():
    with pytest.raises(iron.DesignError, match=r"kernel 'deep' needs 1536 bytes of stack, but core 'caller' has 1024"):
        iron.compile(calling(unary("shallow", "k.cc", stack=64), unary("deep", "k.cc", stack=1536), stack=1024))


def test_p16_the_stack_is_reserved_below_the_buffers():
    program = iron.compile(calling(unary("deep", "k.cc", stack=1536)))
    stack = int(re.search(r"stack_size = (\d+)", program.mlir)[1])
    assert 1536 <= stack <= min(map(int, re.findall(r"aie.buffer.*address = (\d+)", program.mlir)))
    assert not program.unchecked


def test_p16_an_unknown_need_is_reported():
    assert "the stack was not checked, since kernel 'deep'" in iron.compile(calling(unary("deep", "k.cc"))).report


def test_each_source_and_its_flags_make_one_object():
    kernels = [unary("a", "k.cc"), unary("b", "k.cc"), unary("c", "k.cc", flags=["-O3"]), unary("d", 'other/k".o')]
    objects = re.findall(r'link_with = "(.*\.o)"', iron.compile(calling(*kernels)).mlir)
    assert objects == ["k.o", "k.o", "k_2.o", "k_3.o"]
    with pytest.raises(iron.DesignError, match="kernel 'a' is declared in two different ways"):
        iron.compile(calling(unary("a", "k.cc"), unary("a", "l.cc"))).files()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"name": "a b"}, "not the name of a C function"),
        ({"name": "main"}, "cannot be named 'main'"),
        ({"source": None}, "must be a path"),
        ({"source": "k.ll"}, "must end in one of '.cc'"),
        ({"flags": "-O3"}, "list of strings"),
        ({"source": "k.o", "flags": ["-O3"]}, "already compiled"),
        ({"arguments": In((4,), I32)}, "must be a list"),
        ({"arguments": [I32, np.float64]}, "argument 2 of kernel 'k'"),
        ({"arguments": [Out((0,), I32)]}, "argument 1 of kernel 'k'"),
        ({"stack": -1}, "stack"),
        ({"twin": "negate"}, "must be a function"),
    ],
)
def test_bad_declarations(changes, words):
    with refused(words):
        ExternalKernel(**{"name": "k", "source": "k.cc", "arguments": []} | changes)  # here


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (lambda x, y: (x, y), "takes 3 arguments, not 2"),
        (lambda x, y: (x[:8], y, 1), "argument 1 of kernel 'k' is int32 (16,), not int32 (8,)"),
        (lambda x, y: (x.astype(np.int16), y, 1), "not int16 (16,)"),
        (lambda x, y: (x, y, 1.5), "argument 3 of kernel 'k' is a scalar of int8"),
        (lambda x, y: (x, y, x[0]), "is a scalar of int8"),
        (lambda x, y: (x, y, 300), "300"),
        (lambda x, y: (x, iron.constant(X), 1), "constant table cannot be written"),
    ],
)
def test_bad_calls(arguments, words):
    kernel = ExternalKernel("k", "k.cc", [In((16,), I32), Out((16,), I32), np.int8])
    with refused(words):
        one_core(lambda x, y: kernel(*arguments(x, y)), X)  # here


@needs_aiecc
@pytest.mark.parametrize("device", ["npu1", "npu2"])
def test_aiecc_calls_the_kernel_with_bare_pointers_and_c_scalars(tmp_path, device):
    bf16 = iron.bfloat16
    kernel = ExternalKernel("scale", "k.cc", [In((32,), bf16), Out((32,), bf16), bf16, np.int16, np.float32])
    with Design("calls", device=device) as design:
        xs, ys = ObjectFifo("xs", (32,), bf16), ObjectFifo("ys", (32,), bf16)

        @core
        def work():
            with xs.consume() as x, ys.produce() as y:
                kernel(x, y, x[0], 3, 0.5)

        host(design, {xs: 1}, {ys: 1})
    program = iron.compile(design)
    assert_conforms(program, tmp_path)
    for mlir in (program.mlir, program.logical_mlir):
        assert "declare void @scale(ptr, ptr, bfloat, i16, float)" in core_ir(mlir, tmp_path)[0]
