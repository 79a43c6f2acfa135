"""Designs with more FIFOs than channels, locks or wires: they are multiplexed, or refused after bounded work."""

import random

import numpy as np
import pytest
from support import I32, host, refused

import iron
from iron import Design, ObjectFifo, core, runtime_sequence
from iron.lowering import effort, pipeline


def test_fifty_fifos_into_one_core_travel_as_few():
    with Design("fan in") as design:
        inputs, total = [ObjectFifo(f"x{i}", (4,), I32) for i in range(50)], ObjectFifo("total", (4,), I32)

        @core
        def add():
            with total.produce() as y:
                y[:] = 0
                for weight, fifo in enumerate(inputs):
                    with fifo.consume() as x:
                        y += x * weight

        rows = design.input("rows", (50, 4), I32)
        with runtime_sequence():
            for fifo, row in zip(inputs, rows, strict=True):
                fifo.fill(row)
        host(design, drains={total: 1})
    values = np.arange(200, dtype=I32).reshape(50, 4)
    np.testing.assert_array_equal(iron.compile(design).run(rows=values)["total"][0], np.arange(50) @ values)


@pytest.mark.parametrize("device", ["npu1_1col", "npu2"])
@pytest.mark.parametrize("dtypes", [(I32, I32, I32), (I32, np.int8, iron.bfloat16), (np.int16, np.float32, np.uint16)])
def test_outputs_in_plain_sequence_share_a_channel_whatever_their_counts(device, dtypes):
    counts = (73, 16, 1)
    with Design("outputs", device=device) as design:
        outputs = [ObjectFifo(name, (8,), dtype) for name, dtype in zip("abc", dtypes, strict=True)]
        xs = ObjectFifo("xs", (8,), I32)

        @core
        def head():
            with xs.consume() as x:
                for fifo, count in zip(outputs, counts, strict=True):
                    for i in iron.range(count):
                        with fifo.produce() as y:
                            y[:] = x + i

        host(design, {xs: 1}, dict(zip(outputs, counts, strict=True)))
    program, x = iron.compile(design), np.arange(-20, 12, 4, dtype=I32)[None]
    for _ in range(2):
        results = program.run(xs=x)
        for fifo, count in zip(outputs, counts, strict=True):
            np.testing.assert_array_equal(results[fifo.name], (x + np.arange(count)[:, None]).astype(fifo.dtype))


@pytest.mark.parametrize("layers", [4, 20])
def test_state_that_passes_through_the_host_is_multiplexed_in_program_order(layers):
    with Design("layers", device="npu1_1col") as design:
        first, state, weights, new = (ObjectFifo(name, (4,), I32) for name in ("first", "state", "weights", "new"))

        @core
        def layer():
            bias = iron.local((4,), I32)
            with first.consume() as x:
                bias[:] = x
            for _ in iron.range(layers):
                with state.consume() as x, new.produce() as y:
                    y[:] = x + bias
                    for _ in iron.range(17):
                        with weights.consume() as w:
                            y += w

        b, h, w = design.input("b", (4,), I32), design.inout("h", (4,), I32), design.input("w", (layers, 17, 4), I32)
        with runtime_sequence():
            first.fill(b)
            for i in iron.range(layers):
                state.fill(h)
                weights.fill(w[i])
                new.drain(h)
    values = np.arange(layers * 68, dtype=I32).reshape(layers, 17, 4)
    result = iron.compile(design).run(b=np.ones(4, I32), h=np.zeros(4, I32), w=values)["h"]
    np.testing.assert_array_equal(result, layers + values.sum((0, 1)))


def test_multiplexing_costs_no_more_for_long_bursts():
    def control_code(count):
        with Design("bursts") as design:
            counts = {ObjectFifo(f"y{i}", (4,), I32): count + i for i in range(3)}

            @core
            def source():
                for fifo, objects in counts.items():
                    for _ in iron.range(objects):
                        with fifo.produce() as y:
                            y[:] = 1

            host(design, drains=counts)
        return iron.compile(design).control_code

    assert len(control_code(1_000_000)) == len(control_code(100))


def test_more_links_than_descriptors_are_refused_by_counting():
    with Design("through") as design:
        a, b = design.input("a", (400, 4), I32), design.output("b", (400, 4), I32)
        with runtime_sequence():
            for i in range(400):
                fifo = ObjectFifo(f"f{i}", (4,), I32)
                fifo.fill(a[i])
                fifo.drain(b[i])  # here
    with refused("800 memory-tile buffer descriptors of 384", "for 376 more"):
        iron.compile(design)


def mesh(seed, device, cores, fifos, via=None):
    """Cores that send the sum of their inputs to later cores or to the host. Returns what the host must get."""
    rng, inputs, outputs = random.Random(seed), [[] for _ in range(cores)], [[] for _ in range(cores)]
    fills, drains = [], []
    with Design("mesh", device=device) as design:
        for number in range(fifos):
            fifo = ObjectFifo(f"f{number}", (4,), I32, via=via)
            source, sink = sorted(rng.sample(range(-1, cores + 1), 2))
            source = max(source, 0) if sink == cores else source
            (outputs[source] if source >= 0 else fills).append(fifo)
            (inputs[sink] if sink < cores else drains).append(fifo)
        values = dict.fromkeys(fills, 1)
        for own_inputs, own_outputs in zip(inputs, outputs, strict=True):
            values |= dict.fromkeys(own_outputs, 1 + sum(values[fifo] for fifo in own_inputs))

            @core
            def add():
                total = iron.local((4,), I32, init=1)
                for fifo in own_inputs:
                    with fifo.consume() as x:
                        total += x
                for fifo in own_outputs:
                    with fifo.produce() as y:
                        y[:] = total

        host(design, dict.fromkeys(fills, 1), dict.fromkeys(drains, 1))
    return design, [fifo.name for fifo in fills], {fifo.name: values[fifo] for fifo in drains}


@pytest.mark.parametrize(("seed", "via"), [(0, None), (1, None), (2, "dma"), (3, "dma"), (4, None)])
def test_a_dense_mesh_is_placed_and_computes_its_sums(seed, via):
    design, fills, expected = mesh(seed, "npu1_2col", 8, 20, via)
    results = iron.compile(design).run(**dict.fromkeys(fills, np.ones((1, 4), I32)))
    assert {name: results[name][0, 0] for name in expected} == expected


def test_a_mesh_that_cannot_be_routed_is_refused_within_the_effort(monkeypatch):
    spent = effort.Effort()
    monkeypatch.setattr(pipeline, "Effort", lambda: spent)
    with pytest.raises(iron.DesignError, match=r"packet streams must cross tile .* has arbiters for 5"):
        iron.compile(mesh(3, "npu1_2col", 8, 18, "packet")[0])
    assert -effort.STEPS / 10 < spent.left < effort.STEPS / 2
