"""`backend="vliw"`: our own image on the instruction simulator, and how it tells what goes wrong."""

import numpy as np
import pytest
from assembling import assemble
from kernels import assigning, design_of

import iron
from iron import Design, ExternalKernel, In, ObjectFifo, Out, core, runtime_sequence
from iron.codegen.machine.core import CoreCode

TILE = ((64,), np.int32)
X = np.arange(64, dtype=np.int32).reshape(1, 64)


def doubling(**options):
    return iron.compile(design_of(assigning(lambda x: x + x), TILE, TILE, device="npu1"), **options)


@pytest.mark.parametrize("options", [{}, {"kernels": "peano"}, {"loop_cores": False}])
def test_it_runs_our_code_whoever_builds_the_image(options):
    np.testing.assert_array_equal(doubling(**options).run(backend="vliw", x0=X)["y"], 2 * X)


def test_a_fault_names_the_users_line(monkeypatch):
    program, link = doubling(), CoreCode.link

    def damaged(code, symbols):
        start, stray = code.addresses["vector.0"], assemble(["vldb.compr.fill [p0]"])
        linked = link(code, symbols)
        return linked[:start] + stray + linked[start + len(stray) :]

    monkeypatch.setattr(CoreCode, "link", damaged)
    (loc,) = next(iter(program.lowered.cores.values())).program.plan.origins.values()
    with pytest.raises(iron.SimulationError, match=rf"(?s)kernels\.py:{loc.line}.*not modelled.*code generator"):
        program.run(backend="vliw", x0=X)
    monkeypatch.undo()
    np.testing.assert_array_equal(program.run(backend="vliw", x0=X)["y"], 2 * X)


def filtering():
    """Its traffic depends on data, so the compiler cannot prove it."""
    with Design("filter") as design:
        xs, ys = ObjectFifo("xs", (4,), np.int32), ObjectFifo("ys", (4,), np.int32)

        @core
        def positive():
            for _ in iron.range(2):
                with xs.consume() as x, iron.when(x[0] > 0), ys.produce() as y:
                    y[:] = x

        with runtime_sequence():
            xs.fill(design.input("a", (2, 4), np.int32))
            ys.drain(design.output("b", (4,), np.int32))
    return iron.compile(design)


@pytest.mark.parametrize(
    ("firsts", "complaint"),
    [((0, 0), "core 'positive' waits for an object of 'xs'"), ((1, 1), "leaves objects in a FIFO")],
)
def test_traffic_that_goes_wrong_is_reported_and_the_next_launch_works(firsts, complaint):
    program = filtering()
    with pytest.raises(iron.IronError, match=complaint):
        program.run(backend="vliw", a=np.repeat(firsts, 4).reshape(2, 4).astype(np.int32))
    assert program.run(backend="vliw", a=np.int32([[0] * 4, [5] * 4]))["b"].tolist() == [5] * 4


@pytest.mark.parametrize("cascade", [False, True])
def test_a_core_that_calls_cpp_runs_in_numpy_beside_the_others(cascade):
    negate = ExternalKernel("negate", "k.cc", [In(*TILE), Out(*TILE)], twin=lambda x, y: np.negative(x, out=y))
    with Design("mixed") as design:
        xs, ys, zs = ObjectFifo("xs", *TILE), ObjectFifo("ys", *TILE), ObjectFifo("zs", *TILE)
        middle = ObjectFifo("middle", *TILE, **({"via": "cascade"} if cascade else {}))

        @core
        def first():
            with xs.consume() as x, middle.produce() as y:
                y[:] = x + 1

        @core
        def second():
            with middle.consume() as x, ys.produce() as y:
                negate(x, y)

        @core
        def third():
            with ys.consume() as x, zs.produce() as y:
                y[:] = x + x

        with runtime_sequence():
            xs.fill(design.input("a", *TILE))
            zs.drain(design.output("b", *TILE))
    program = iron.compile(design)
    for x in (X[0], X[0] - 9):
        np.testing.assert_array_equal(program.run(backend="vliw", a=x)["b"], -2 * (x + 1))
