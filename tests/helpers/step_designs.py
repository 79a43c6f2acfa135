"""Small designs to call as steps, and models made of random ones."""

import random
from contextlib import suppress

import numpy as np
from random_designs import random_design

import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence

I32 = np.int32


def mapping(function, shape=(4, 16), device="npu1", name="map", tile=None, dtype=I32):
    """One core works out `y = function(x)`, a row at a time."""
    with Design(name, device=device) as design:
        x, y = design.input("x", shape, dtype), design.output("y", shape, dtype)
        xs, ys = ObjectFifo("xs", shape[1:], dtype), ObjectFifo("ys", shape[1:], dtype)

        @core(tile=tile)
        def work():
            for _ in iron.range(shape[0]):
                with xs.consume() as a, ys.produce() as b:
                    b[:] = function(a)

        with runtime_sequence():
            xs.fill(x)
            ys.drain(y)
    return design


def first_rows(device="npu1"):
    """`y[:rows] = x[start : start + rows] * gain`, all three being parameters."""
    with Design("first rows", device=device) as design:
        x, y = design.input("x", (8, 16), I32), design.output("y", (4, 16), I32)
        rows, start = Parameter("rows", I32, bounds=(1, 4)), Parameter("start", I32, bounds=(0, 4))
        gain = Parameter("gain", I32)
        xs, ys = ObjectFifo("xs", (16,), I32), ObjectFifo("ys", (16,), I32)

        @core
        def work():
            for _ in iron.range(rows):
                with xs.consume() as a, ys.produce() as b:
                    b[:] = a * gain

        with runtime_sequence():
            xs.fill(x[start : start + rows])
            ys.drain(y[:rows])
    return design


def random_model(seed, device, designs=3, steps=6, storage=False):
    """Calls of random designs, in two runtime sequences. Returns the model, and the inputs and outputs of each."""
    rng, cases = random.Random(seed), []
    while len(cases) < designs:
        case = random_design(rng.randrange(1 << 30), device, storage=storage)
        with suppress(iron.DesignError):
            iron.compile(case.design)
            cases.append(case)
    launches = {"first": ({}, {}), "second": ({}, {})}
    with Design("random model", device=device) as model:
        for number in range(steps):
            case, sequence = rng.choice(cases), list(launches)[number % 3 == 1]
            inputs, expected = launches[sequence]
            bound = {}
            for arrays, into, declare in ((case.inputs, inputs, model.input), (case.expected, expected, model.output)):
                for name, array in arrays.items():
                    into[f"{name}_{number}"] = array
                    bound[name] = declare(f"{name}_{number}", array.shape, array.dtype)
            with runtime_sequence(sequence):
                model.call(case.design, **bound)
    return model, launches
