"""A replicated core is the core that tracing again would give."""

import numpy as np
from support import host, refused

import iron
from iron import Design, ObjectFifo, Parameter, core


def grid(replicate):
    with Design("grid", device="npu1") as design:
        gain, shared = Parameter("gain", np.int32), ObjectFifo("shared", (8,), np.int8)
        xs = [ObjectFifo(f"x{i}", (8,), np.int16, depth=i + 1) for i in range(3)]
        ys = [ObjectFifo(f"y{i}", (8,), np.int32) for i in range(3)]
        cores = []
        for i in range(3):
            if replicate and i:
                cores.append(cores[-1].replicate({xs[i - 1]: xs[i], ys[i - 1]: ys[i]}, tile=(i, 3)))
                continue

            @core(tile=(i, 3), stack=2048)
            def work():
                with shared.consume() as s:
                    for _ in iron.range(4):
                        with xs[i].consume() as x, ys[i].produce() as y:
                            y[:] = x * gain.read() + s

            cores.append(work)
        ys[2].set_depth(cores[2], 3)
        host(design, {shared: 1} | dict.fromkeys(xs, 4), dict.fromkeys(ys, 4))
    return design


def test_replicas_compile_to_the_same_bytes_and_work():
    traced, replicated = iron.compile(grid(False)), iron.compile(grid(True))
    assert (replicated.configuration, replicated.control_code) == (traced.configuration, traced.control_code)
    assert list(replicated.design.cores) == list(traced.design.cores)
    arguments = replicated.sequence().sample_arguments(0, {"gain": 5})
    for i, y in enumerate(replicated.run(**arguments).values()):
        assert np.array_equal(y, arguments[f"x{i}"].astype(np.int32) * 5 + arguments["shared"])


def test_refusals():
    with Design("wrong"):
        a, b, y, spare = (ObjectFifo(name, (8,), np.int32) for name in ("a", "b", "y", "spare"))

        @core
        def add():
            with a.consume() as u, b.consume() as v, y.produce() as w:
                w[:] = u + v

        with refused("does not use FIFO 'spare'"):
            add.replicate({spare: y})  # here
        with refused("(16,)> cannot stand in for"):
            add.replicate({y: ObjectFifo("long", (16,), np.int32)})  # here
        with refused("one FIFO cannot stand in for two"):
            add.replicate({a: b, y: spare})  # here
        with refused("'y' is not one"):
            add.replicate({"y": spare})  # here
        with refused("FIFO 'y' has two producers"):
            add.replicate({a: spare})  # here
    with Design("other"), refused("belongs to design 'wrong'"):
        add.replicate({})  # here
