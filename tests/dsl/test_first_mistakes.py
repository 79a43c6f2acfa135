"""What a newcomer is likely to write, from AMD's IRON or from plain NumPy, is answered with what to write instead."""

import sys
import traceback

import numpy as np
import pytest
from support import I32, host, refused

import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence


def compile_with(body):
    with Design("first") as design:
        xs, ys = ObjectFifo("xs", (8,), I32), ObjectFifo("ys", (8,), I32)
        core(lambda: body(xs, ys))
        host(design, {xs: 1}, {ys: 1})
    return iron.compile(design)


def test_a_fifo_declared_by_its_type():
    with refused("ObjectFifo('in', (16,), np.int32)"), Design("d"):
        ObjectFifo(np.ndarray[(16,), np.dtype[I32]], name="in")  # here


def test_handles_of_a_fifo():
    with refused("fifo.consume()"):
        compile_with(lambda xs, ys: xs.cons())  # here
    with refused("fifo.produce()"):
        compile_with(lambda xs, ys: ys.prod())  # here


def test_names_that_the_package_lacks():
    with refused("@iron.core"):
        from iron import Worker  # noqa: F401  # here
    with refused("iron.compile(design)"):
        iron.jit(print)  # here
    with refused("np.argmax works on tiles"):
        iron.argmax(0)  # here
    assert not hasattr(iron, "Worker")


def test_an_endless_loop():
    def in_python(xs, ys):
        for _ in range(sys.maxsize):  # here
            with xs.consume() as x, ys.produce() as y:
                y[:] = x

    def on_the_device(xs, ys):
        for _ in iron.range(sys.maxsize):  # here
            pass

    for body in (in_python, on_the_device):
        with refused("the compiler adds the endless loop"):
            compile_with(body)


def test_assigning_to_the_name_of_an_object():
    def body(xs, ys):
        with xs.consume() as x, ys.produce() as out:
            out = x + 1  # noqa: F841  # here

    with refused("out[:] = ..."):
        compile_with(body)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, y: x + 1,  # here
        lambda x, y: 1 + x,  # here
        lambda x, y: 2 * x,  # here
        lambda x, y: x[:4] - 1,  # here
        lambda x, y: y + x,  # here
        lambda x, y: x[3],  # here
        lambda x, y: x.sum(),  # here
        lambda x, y: iron.exp(x),  # here
        lambda x, y: y.fill(x + x),  # here
        lambda x, y: 5 % x,  # here
        lambda x, y: x == 0,  # here
        lambda x, y: x.__iadd__(1),  # here
        lambda x, y: x[y[0]],  # here
        lambda x, y: np.maximum(x, 0),  # here
    ],
)
def test_the_list_from_acquire_as_a_tile(use):
    def body(xs, ys):
        with ys.produce() as y:
            use(xs.acquire(1), y)

    with refused("(x,) = fifo.acquire(1)"):
        compile_with(body)


def test_assigning_to_the_name_of_an_object_that_is_already_written():
    def lost(xs, ys):
        with xs.consume() as x, ys.produce() as y:
            y[:] = 0
            y = y + x  # here

    def used(xs, ys):
        with xs.consume() as x, ys.produce() as y:
            y[:], whole = 0, y
            y = y + x
            whole[:] = y

    with refused("never gets that value", "y[:] = ..."):
        compile_with(lost)
    assert compile_with(used).run(xs=np.ones((1, 8), I32))["ys"].tolist() == [[1] * 8]


def test_a_branch_without_its_with():
    def tested(xs, ys):
        if iron.when(xs.acquire(1)[0][0] > 0):  # here
            pass

    def dropped(xs, ys):
        iron.when(xs.acquire(1)[0][0] > 0)  # here

    for body in (tested, dropped):
        with refused("with iron.when(condition):"):
            compile_with(body)


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda xs, a: xs.drain(a, wait=True), "the compiler adds the waits"),  # here
        (lambda xs, a: xs.fill(a, tap=None), ".strided()"),  # here
        (lambda xs, a: xs.fill(a).await_(), ".wait()"),  # here
        (lambda xs, a: xs.forward(placement=(0, 1)), "tile=(column, row)"),  # here
        (lambda xs, a: xs.join([0, 4]), "ObjectFifo.join(parts)"),  # here
        (lambda xs, a: xs.consume(2), "too many"),  # here
        (lambda xs, a: xs.fill(a + 1), "compute there"),  # here
        (lambda xs, a: list(xs), "iron.range(n)"),  # here
        (lambda xs, a: core(print, fn_args=[xs]), "by closure"),  # here
    ],
)
def test_arguments_and_methods_that_differ_from_upstreams(use, words):
    with refused(words), Design("d") as design, runtime_sequence():
        use(ObjectFifo("xs", (8,), I32), design.inout("a", (8,), I32))


def test_an_object_without_its_with():
    with refused("with fifo.consume() as x:"):
        compile_with(lambda xs, ys: xs.consume() + 1)  # here


def test_acquire_by_a_producer():
    def assigns_to_the_list(xs, ys):
        ys.acquire(1)[:] = xs.acquire(1)[0] + 1  # here

    def writes_the_object(xs, ys):
        ys.acquire(1)[0][:] = xs.acquire(1)[0] + 1
        xs.release()
        ys.release()

    with refused("with fifo.produce() as y"):
        compile_with(assigns_to_the_list)
    with pytest.raises(iron.DesignError, match="acquire.* are for a consumer; a producer writes"):
        compile_with(writes_the_object)


def test_a_branch_in_a_sequence():
    with Design("d"), runtime_sequence():
        n = Parameter("n", I32, bounds=(0, 1))
        with refused("no branches", "iron.range(n)"):
            iron.when(n)  # here
        with refused("no branches", "iron.range(n)"):
            iron.when(n > 0)  # here


def unwritten(xs, ys):
    with xs.consume(), ys.produce():
        pass


def sorts(xs, ys):
    with xs.consume() as x:
        np.sort(x)


@pytest.mark.parametrize(("body", "last"), [(sorts, "np.sort(x)"), (unwritten, "return iron.compile(design)")])
def test_the_traceback_of_a_design_error_ends_at_the_users_line(body, last, monkeypatch):
    def frames():
        with pytest.raises(iron.DesignError) as caught:
            compile_with(body)
        return traceback.extract_tb(caught.value.__traceback__)

    monkeypatch.delenv("IRON_TRACEBACK", raising=False)
    assert {frame.filename for frame in frames()} == {__file__}
    assert frames()[-1].line == last
    monkeypatch.setenv("IRON_TRACEBACK", "1")
    assert frames()[-1].filename != __file__
