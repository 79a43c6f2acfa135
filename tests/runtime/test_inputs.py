"""Inputs from other libraries: the array protocol, the buffer protocol and DLPack."""

import array

import numpy as np
import pytest
from support import host, refused

import iron
from iron import Design, ObjectFifo, Parameter, core
from iron.runtime.dlpack import tensor_in

VALUES = np.arange(64).reshape(8, 8)
VIEWS = {
    "contiguous": lambda x: x[:4].reshape(2, 16),
    "strided": lambda x: x.reshape(2, 32)[:, 1::2],
    "transposed": lambda x: x.reshape(16, 4)[:, 2:].T,
}
each_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


def scaling(dtype):
    with Design("scaling") as design:
        gain, xs, ys = Parameter("gain", dtype), ObjectFifo("xs", (16,), dtype), ObjectFifo("ys", (16,), dtype)

        @core
        def multiply():
            for _ in iron.range(2):
                with xs.consume() as x, ys.produce() as y:
                    y[:] = x * gain.read()

        host(design, {xs: 2}, {ys: 2})
    return iron.compile(design)


class OnlyArray:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


class OnlyInterface:
    def __init__(self, values):
        self.values, self.__array_interface__ = values, values.__array_interface__


class OnlyDlpack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        if self.values.dtype != iron.bfloat16:
            return self.values.__dlpack__(**options)
        capsule = self.values.view(np.uint16).__dlpack__(**options)
        tensor_in(capsule).code = 4
        return capsule


class OldDlpack(OnlyDlpack):
    def __dlpack__(self, stream=None):
        return super().__dlpack__()


@each_view
@pytest.mark.parametrize(
    ("wrap", "dtype"),
    [
        *((wrap, np.int16) for wrap in (OnlyArray, OnlyInterface, OnlyDlpack, OldDlpack, memoryview)),
        *((wrap, iron.bfloat16) for wrap in (OnlyArray, OnlyDlpack, OldDlpack)),
    ],
)
def test_each_protocol(wrap, dtype, view):
    x = view(VALUES.astype(dtype))
    np.testing.assert_array_equal(scaling(dtype).run(xs=wrap(x), gain=2)["ys"], view(VALUES) * 2)


def test_reversed_broadcast_and_byte_swapped_arrays():
    program, x = scaling(np.int32), VALUES[:4].reshape(2, 16).astype(np.int32)
    for given in (x[::-1, ::-1], np.broadcast_to(x[0], (2, 16)), x.astype(">i4")):
        np.testing.assert_array_equal(program.run(xs=given, gain=np.array(3))["ys"], given * 3)


class Elsewhere:
    def __dlpack__(self, **options):
        raise BufferError("it is on another device")


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (Elsewhere(), "Elsewhere given for 'xs' cannot be read as an array: it is on another device"),
        ([[1, 2], [3]], "list given for 'xs' cannot be read"),
        (array.array("i", range(32)), "must be int32 of shape (2, 16), not int32 of shape (32,)"),
        (None, "not object of shape ()"),
    ],
)
def test_what_is_no_such_array(value, words):
    with refused(words, kind=iron.LaunchError):
        scaling(np.int32).run(xs=value, gain=1)  # here


@each_view
@pytest.mark.parametrize("name", ["int8", "int32", "float32", "bfloat16"])
def test_pytorch(name, view):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    x, program = torch.tensor(VALUES).to(getattr(torch, name)), scaling(np.dtype(name).type)
    np.testing.assert_array_equal(program.run(xs=view(x), gain=x[0, 2])["ys"], view(VALUES) * 2)
    if x.is_floating_point():
        with refused("cannot be read as an array", "detach()", kind=iron.LaunchError):
            program.run(xs=view(x.requires_grad_()), gain=2)  # here
