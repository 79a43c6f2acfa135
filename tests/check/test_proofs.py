"""What the compiler proves without data, and that the simulator agrees with it."""

import os
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from random_designs import MUTATIONS, random_design
from support import I32, host, one_core, refused

import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence
from iron.check import launch
from iron.check.network import Network
from iron.ir import limits
from iron.ir.diagnostics import FitError
from iron.lowering.control import waits

X = np.arange(8, dtype=I32)


def verdicts(seed):
    """What the checker says of a design, and what the simulator says of it compiled with the checks off."""
    mutation = (*MUTATIONS, "count")[seed % 4]
    case = random_design(seed, ("npu1", "npu2")[seed // 4 % 2], pinned=True, mutation=mutation, storage=seed % 3 == 0)
    try:
        program, checker = iron.compile(case.design), "fine"
    except FitError:
        return None
    except iron.DesignError as error:
        checker = "deadlock" if "deadlock" in error.message else "count"
        if checker == "deadlock":
            unchecked = mock.patch.object(Network, "stalls", return_value={})
        else:
            unchecked = mock.patch.object(launch, "count_objects", lambda graph, *_: dict.fromkeys(graph.fifos))
        try:
            with unchecked, mock.patch.object(waits._Scheduler, "_is_safe"):
                program = iron.compile(case.design)
        except FitError:
            return None
    simulator = set()
    for order in (None, 1, 2):
        try:
            session = program.load(seed=order)
            outputs = [session.run(**case.inputs) for _ in range(2)][-1]
        except iron.SimulationError:
            simulator.add("fault")
        else:
            right = mutation == "count" or all(np.array_equal(outputs[n], e) for n, e in case.expected.items())
            simulator.add("fine" if right else "wrong")
    return checker, *sorted(simulator)


def test_the_checker_and_the_simulator_agree():
    """IRON_RANDOM_DESIGNS sets how many are tried."""
    results = {seed: verdicts(seed) for seed in range(int(os.environ.get("IRON_RANDOM_DESIGNS", "80")))}
    print(Counter(results.values()))
    agreeing = {("fine", "fine"), ("deadlock", "fault"), ("count", "fault")}
    assert {seed: result for seed, result in results.items() if result and result not in agreeing} == {}
    assert agreeing <= set(results.values())


def with_core(body, fills=4, drains=4, depth=None):
    with Design("checked") as design:
        xs, ys = ObjectFifo("xs", (8,), I32, depth), ObjectFifo("ys", (8,), I32, depth)
        core(name="work")(lambda: body(xs, ys))
        host(design, {xs: fills}, {ys: drains})
    return iron.compile(design)


def test_unequal_counts_are_reported_together():
    def body(xs, ys):
        for _ in iron.range(5):
            with xs.consume() as x, ys.produce() as y:  # here
                y[:] = x

    with refused(
        "'xs' gets 4 objects from the host", "takes 5", "'ys' gets 5 objects", "1 would be left over"
    ) as caught:
        with_core(body)
    assert len(caught.value.others) == 1


def test_a_fifo_needs_both_ends():
    for verb, lack in (("fill", "consumer"), ("drain", "producer")):
        with Design("lonely") as design:
            xs = ObjectFifo("xs", (8,), I32)  # here
            with runtime_sequence():
                getattr(xs, verb)(design.inout("a", (8,), I32))
        with refused(f"'xs' has no {lack}"):
            iron.compile(design)


def test_a_fifo_has_one_producer():
    def body(xs, ys):
        with xs.produce() as x:
            x[:] = 0

    with pytest.raises(iron.DesignError, match="'xs' has two producers: core 'work' and the host"):
        with_core(body)


def test_releasing_what_is_not_held():
    def body(xs, ys):
        xs.acquire(1)
        xs.release(2)  # here
        with ys.produce() as y:
            y[:] = 0

    with refused("releases 2 of 'xs' while it holds 1"):
        with_core(body)


def after_with(xs, ys):
    with xs.consume() as x:
        pass
    with ys.produce() as y:
        y[:] = x  # here


def after_release(xs, ys):
    old, new = xs.acquire(2)
    xs.release(1)
    with ys.produce() as y:
        y[:] = new
        y += old  # here


def on_the_next_trip(xs, ys):
    _, second, _ = xs.acquire(3)
    for _ in iron.range(3):
        with ys.produce() as y:
            y[:] = second  # here
        xs.release(1)


@pytest.mark.parametrize("body", [after_with, after_release, on_the_next_trip])
def test_a_released_object_cannot_be_used(body):
    with refused("'xs' after it was released"):
        with_core(body)


def test_nested_holds_take_objects_in_order():
    def body(xs, ys):
        for _ in iron.range(2):
            with xs.consume() as a, xs.consume() as b, ys.produce() as y, ys.produce() as z:
                y[:], z[:] = b, a

    values = np.arange(32, dtype=I32).reshape(4, 8)
    np.testing.assert_array_equal(with_core(body).run(xs=values)["ys"], values[[1, 0, 3, 2]])


@pytest.mark.parametrize(
    ("condition", "count"),
    [
        (lambda i: i == 0, lambda n: 1),
        (lambda i: i % 3 == 1, lambda n: n // 3),
        (lambda i: (i >= 6) & (i % 6 < 2) | (i == 3), lambda n: n // 3 - 1),
        (lambda i: i // 2 * 2 + 1 == i, lambda n: n // 2),
    ],
)
@pytest.mark.parametrize("n", [12, 600, 3 << 28])
def test_conditions_on_loop_variables_are_decided(condition, count, n):
    def body(xs, ys):
        for i in iron.range(n):
            with xs.consume() as x, iron.when(condition(i)), ys.produce() as y:
                y[:] = x

    def build(drains):
        with Design("conditional") as design:
            xs, ys = ObjectFifo("xs", (1,), I32), ObjectFifo("ys", (1,), I32)
            core(lambda: body(xs, ys))
            host(design, {xs: n}, {ys: drains})
        return iron.compile(design)

    program = build(count(n))
    assert program.unchecked == []
    if n < 1000:
        values = np.arange(n, dtype=I32)
        np.testing.assert_array_equal(program.run(xs=values[:, None])["ys"][:, 0], values[condition(values)])
    with pytest.raises(iron.DesignError, match="1 more"):
        build(count(n) + 1)


def test_conditions_on_nested_loops_are_decided():
    def body(xs, ys):
        for i in iron.range(0, 3 << 20, 3):
            for j in iron.range(3):
                with iron.when((i + j > 0) & (i + j < (3 << 20) - 1)), xs.consume():
                    pass
        with ys.produce() as y:
            y[:] = 0

    assert with_core(body, (3 << 20) - 2, 1).unchecked == []


def test_triangular_loops_are_decided():
    def body(xs, ys):
        for i in iron.range(5):
            with ys.produce() as y:
                y[:] = 0
                for _ in iron.range(i):
                    with xs.consume() as x:
                        y += x

    assert with_core(body, 10, 5).run(xs=np.ones((10, 8), I32))["ys"][:, 0].tolist() == [0, 1, 2, 3, 4]


def test_traffic_that_depends_on_data_is_left_to_the_simulator():
    def body(xs, ys):
        for _ in iron.range(4):
            with xs.consume() as x, iron.when(x[0] > 0), ys.produce() as y:
                y[:] = x

    def flags(*values):
        return np.repeat(np.array(values, I32), 8).reshape(4, 8)

    program = with_core(body, drains=2)
    assert "how often core 'work' uses FIFO 'ys' depends on data" in program.report
    with pytest.raises(iron.Hang, match="(?s)test_proofs.py.*drain of 'ys'.*core 'work' has finished"):
        program.run(xs=flags(1, 0, 0, 0))
    with pytest.raises(iron.SimulationError, match="(?s)leaves objects.*ys"):
        program.run(xs=flags(1, 2, 3, 0))
    assert program.run(xs=flags(0, 5, 0, 6))["ys"][:, 0].tolist() == [5, 6]
    with pytest.raises(iron.Hang, match="core 'work' waits for room in 'ys'"):
        with_core(body, drains=1, depth=1).run(xs=flags(1, 1, 1, 1))


def test_a_cycle_with_nothing_in_it():
    with Design("cycle") as design:
        there, back, ys = (ObjectFifo(name, (8,), I32) for name in ("there", "back", "ys"))
        for source, sink in ((back, there), (there, back)):

            @core
            def relay():
                with source.consume() as x, sink.produce() as y:  # here
                    y[:] = x

        core(lambda: after_copy(there, ys))
        host(design, drains={ys: 1})
    with refused("'there'", "'back'", "no depth cures this", "init="):
        iron.compile(design)


def after_copy(xs, ys):
    with xs.consume() as x, ys.produce() as y:
        y[:] = x


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("y[:7] = 0", "1 of its 8 elements unwritten, from [7]"),
        ("pass", "8 of its 8"),
        ("for i in iron.range(0, 8, 2): y[i] = 1", "4 of its 8 elements unwritten, from [1]"),
        ("for i in iron.range(8):\n with iron.when(i != 5): y[i] = 1", "from [5]"),
        ("with iron.when(x[0] > 0): y[1:] = 1", "from [0]"),
        ("y += x", "before anything is written"),
        ("for i in iron.range(8): y[i] = x[i + 1]", "index 8 is out of bounds"),
        ("for i in iron.range(8): y[i] = x[i - 1]", "index -1 is out of bounds"),
        ("for i in iron.range(0, 8, 3): y[i : i + 3] = 0", "ends at 9"),
        ("y[:] = 0\nfor i in iron.range(2**30): y[0] = x[i // 2**20]", "index 1023"),
    ],
)
def test_faults_in_a_core_are_found_without_data(source, words):
    with pytest.raises(iron.DesignError) as caught:
        one_core(lambda x, y: exec(source, {"x": x, "y": y, "iron": iron}), X)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "source",
    [
        "y[0] = 0\nfor i in iron.range(8):\n with iron.when(i > 0): y[i] = x[i - 1] + 1",
        "for i in iron.range(8):\n for j in iron.range(i, 8): y[j] = x[j - i] + i",
        "for i in iron.range(8): y[i // 4 * 4 + i % 4] = x[i - i // 4 * 4] + i // 4 * 4",
        "y[::2] = x[::2]\ny[1::2] = x[1::2]",
    ],
)
def test_right_programs_raise_no_alarm(source):
    def body(xs, ys):
        with xs.consume() as x, ys.produce() as y:
            exec(source, {"x": x, "y": y, "iron": iron})

    program = with_core(body, 1, 1)
    assert program.unchecked == []
    np.testing.assert_array_equal(program.run(xs=X[None])["ys"][0], X)


def test_an_object_skipped_on_one_trip_is_found():
    def body(xs, ys):
        for i in iron.range(4):
            with xs.consume() as x, ys.produce() as y:  # here
                with iron.when(i < 3):
                    y[:] = x

    with refused("'ys'", "unwritten"):
        with_core(body)


def test_the_simulator_finds_unwritten_elements_that_depend_on_data():
    def body(xs, ys):
        with xs.consume() as x, ys.produce() as y:  # here
            for i in iron.range(8):
                y[x[i]] = i

    program = with_core(body, 1, 1)
    for _ in range(3):
        assert program.run(xs=X[None, ::-1])["ys"].tolist() == [X[::-1].tolist()]
    with refused("'ys'", "4 of its 8 elements unwritten, from [4]", kind=iron.SimulationError):
        program.run(xs=X[None] // 2)


def test_an_index_is_checked_over_a_parameters_bounds():
    def body(xs, ys):
        k = Parameter("k", I32, bounds=(0, 8))
        with xs.consume() as x, ys.produce() as y:
            y[:] = x[k.read()]  # here

    with refused("index 8", "k = 8"):
        with_core(body, 1, 1)


def test_a_program_that_cannot_fit():
    with pytest.raises(iron.DesignError, match="program of core 'work' needs at least 24000 bytes of 16384"):
        with_core(lambda xs, ys: [after_copy(xs, ys) for _ in range(1000)], 1000, 1000)


def test_sizes_past_the_limits_are_refused():
    def nested(depth):
        for _ in iron.range(2):
            nested(depth - 1)

    with pytest.raises(iron.DesignError, match=f"nested over {limits.NESTING} deep"):
        with_core(lambda xs, ys: nested(100))
    with pytest.raises(iron.DesignError, match="takes 4000000000000 bytes, and a core has 65536"):
        with_core(lambda xs, ys: iron.local((10**6, 10**6), I32, persistent=True))
    with pytest.raises(iron.DesignError, match=f"at most {limits.DECLARATIONS} FIFOs"), Design("many"):
        for _ in range(10**9):
            ObjectFifo("f", (1,), I32)
    with pytest.raises(iron.DesignError, match=f"over {limits.TRANSFERS} separate transfers"), Design("long") as design:
        xs, a = ObjectFifo("xs", (1,), I32), design.inout("a", (10**9,), I32)
        with runtime_sequence():
            for i in iron.range(10**9):
                xs.fill(a[i]).wait()
                xs.drain(a[i])
        iron.compile(design)
