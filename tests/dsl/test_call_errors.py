"""What `design.call` refuses, in the names of both designs."""

import numpy as np
import pytest
from step_designs import first_rows, mapping
from support import refused

import iron
from iron import Design, ObjectFifo, Parameter, core, library, runtime_sequence

I32 = np.int32
SHAPE = (4, 16)


@pytest.mark.parametrize(
    ("bind", "words"),
    [
        (lambda d, x: {}, ["input 'x' of design 'map' is not bound"]),
        (lambda d, x: {"x": x, "yy": x}, ["no tensor or parameter 'yy'", "did you mean 'y'"]),
        (lambda d, x: {"x": x[:2]}, ["shape (4, 16)", "shape (2, 16)"]),
        (lambda d, x: {"x": d.input("f", SHAPE, np.float32)}, ["is int32", "is float32"]),
        (lambda d, x: {"x": np.zeros(SHAPE, I32)}, ["not ndarray", "design.constant()"]),
        (lambda d, x: {"x": x, "y": x}, ["'x' is an input, so it cannot be written"]),
        (lambda d, x: {"x": (s := d.scratch("s", (5, 16), I32))[1:], "y": s[:4]}, ["overlaps that of 'x'"]),
        (lambda d, x: {"x": x, "y": d.scratch("s", (16,), I32).broadcast_to(SHAPE)}, ["overlaps itself"]),
        (lambda d, x: {"x": x, "y": d.scratch("s", SHAPE, I32)[d.input("ids", (4,), I32)]}, ["gathered"]),
    ],
)
def test_a_tensor_that_does_not_suit(bind, words):
    with refused(*words), Design("model", device="npu1") as design:
        design.call(mapping(lambda x: x), **bind(design, design.input("x", SHAPE, I32)))  # here


def test_a_view_that_splits_words():
    with refused("splits the 4-byte words"), Design("model", device="npu1") as design:
        design.call(mapping(lambda x: x, dtype=np.int8), x=design.input("x", (4, 32), np.int8)[:, 1:17])  # here


def test_a_parameter_outside_the_bounds_of_the_design():
    with refused("'rows'", "from 1 to 4", "from 1 to 5"), Design("model", device="npu1") as design:
        rows = Parameter("n", I32, bounds=(0, 4)) + 1
        design.call(first_rows(), x=design.input("x", (8, 16), I32), rows=rows)  # here


def test_another_device_something_else_or_itself():
    with Design("model", device="npu2") as design:
        with refused("is for npu1", "is for npu2"):
            design.call(mapping(lambda x: x))  # here
        with refused("takes a Design"):
            design.call(mapping)  # here
        with refused("before its `with` has ended"):
            design.call(design)  # here


def test_a_call_in_a_traced_loop():
    with refused("inside iron.range"), Design("model", device="npu1") as design, runtime_sequence():
        for _ in iron.range(2):
            design.call(mapping(lambda x: x), x=design.input("x", SHAPE, I32))  # here


def test_a_call_between_the_transfers_of_one_part():
    with refused("needs the whole array", "both before and after"):
        with Design("model", device="npu1") as design:
            x = design.input("x", SHAPE, I32)
            rows = library.Stream.load(x, (16,)).map(lambda x: x + 1)
            design.call(mapping(lambda x: x), x=x)  # here
            rows.store(design.output("y", SHAPE, I32))
        iron.compile(design)


def test_a_temporary_of_another_sequence():
    with refused("a temporary of 'first'", "design.scratch()"):
        with Design("model", device="npu1") as design:
            with runtime_sequence("first"):
                middle = design.call(mapping(lambda x: x), x=design.input("x", SHAPE, I32))["y"]
            with runtime_sequence("second"):
                design.call(mapping(lambda x: x), x=middle, y=design.output("y", SHAPE, I32))  # here
        iron.compile(design)


def counting(trips, persistent):
    with Design("counting", device="npu1") as design:
        ys = ObjectFifo("ys", (16,), I32)

        @core
        def count():
            total = iron.local((16,), I32, 0, persistent=persistent)  # here
            for _ in iron.range(trips):
                with ys.produce() as y:
                    total += 1
                    y[:] = total

        with runtime_sequence():
            ys.drain(design.output("y", SHAPE, I32))
    with Design("model", device="npu1") as model:
        model.call(design, y=model.output("y", SHAPE, I32))
    return model


def test_a_step_that_keeps_state_on_the_array():
    with refused("keeps state on the array", "design.scratch()", "in the step that runs 'counting'"):
        iron.compile(counting(4, persistent=True))


def test_a_step_that_would_hang_is_reported_with_its_call():
    with pytest.raises(iron.DesignError, match=r"(?s)'ys'.*in the step that runs 'counting'"):
        iron.compile(counting(3, persistent=False))


@pytest.mark.parametrize("option", [{"kernels": "peano"}, {"flow": "elf"}, {"trace": True}])
def test_options_that_steps_rule_out(option):
    with pytest.raises(iron.DesignError, match="'model' runs in steps"):
        iron.compile(counting(4, persistent=False), **option)
