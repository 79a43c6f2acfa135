"""Small designs to call as steps, and models made of random ones."""

import random
from contextlib import suppress

import numpy as np
from crowded_cores import crowded_cores
from random_designs import Case, random_design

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
        case = random_design(rng.randrange(1 << 30), rng.choice([device, f"{device[:4]}_1col"]), storage=storage)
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


def chained_model(seed, device):
    """Calls of random designs, whose tensors are strided views or temporaries between other steps."""
    rng = random.Random(seed)
    with Design("chained model", device=device) as model:
        case = Case(model)

        def view(name, array, declare, arrays):
            """The array lies as it is, with two axes swapped, or in the right half of a wider tensor."""
            style = rng.choice(["plain", "wide", "swapped" if array.ndim == 3 else "plain"])
            if style == "wide":
                arrays[name] = np.concatenate([np.zeros_like(array), array], -1)
                return declare(name, arrays[name].shape, array.dtype)[..., array.shape[-1] :]
            axes = (1, 0, 2) if style == "swapped" else tuple(range(array.ndim))
            arrays[name] = array.transpose(axes)
            return declare(name, arrays[name].shape, array.dtype).transpose(axes)

        def decrement(array):
            return mapping(lambda row: row - 1, array.shape, device, dtype=array.dtype.type)

        def argument(name, value):
            if np.ndim(value) == 0:
                case.inputs[name] = value + 5
                return Parameter(name, I32, bounds=(5 + min(1, value), 5 + max(2, value))) - 5
            if name.endswith("_ids"):
                case.inputs[name] = value
                return model.input(name, value.shape, value.dtype)
            if rng.random() < 0.5:
                return view(name, value, model.input, case.inputs)
            return model.call(decrement(value), x=view(name, value + 1, model.input, case.inputs))["y"]

        for step in range(rng.randint(1, 3)):
            part = random_design(rng.randrange(1 << 30), device, storage=rng.random() < 0.5, launches=True)
            if rng.random() < 0.15:
                part = crowded_cores(rng.randrange(1 << 30), device)
            bound = {name: argument(f"s{step}_{name}", value) for name, value in part.inputs.items()}
            direct = [name for name in part.expected if rng.random() < 0.5]
            bound |= {
                name: view(f"s{step}_{name}", part.expected[name], model.output, case.expected) for name in direct
            }
            for name, result in model.call(part.design, **bound).items():
                if name not in direct:
                    y = view(f"s{step}_{name}", part.expected[name] - 1, model.output, case.expected)
                    model.call(decrement(part.expected[name]), x=result, y=y)
    return case
