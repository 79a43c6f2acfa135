"""The classic traps of tracing: each does what the Python says, or is refused at its line."""

import builtins
import contextlib
import itertools

import numpy as np
import pytest
from support import I32, one_core, refused

import iron
from iron import Design, ObjectFifo, runtime_sequence

X = np.arange(8, dtype=I32)
TRAPS = []
COUNT = 0


def trap(*words):
    return lambda body: TRAPS.append(pytest.param(body, words, id=body.__name__))


@trap("iron.when")
def python_if(x, y):
    if x[0] > 0:  # here
        y[:] = x


@trap("iron.when")
def python_while(x, y):
    while x[0]:  # here
        pass


@trap("iron.maximum")
def python_max(x, y):
    y[:] = max(x[0], x[1])  # here


@trap("iron.range")
def python_range(x, y):
    for _ in range(x[0]):  # here
        pass


@trap("iron.constant")
def list_lookup(x, y):
    for i in iron.range(8):
        y[i] = [1, 2, 3, 4, 5, 6, 7, 8][i]  # here


@trap("iron.constant")
def array_lookup(x, y):
    for i in iron.range(8):
        y[i] = X[i]  # here


@trap("only known on the device")
def dict_lookup(x, y):
    for i in iron.range(8):
        y[i] = {0: 1}.get(i, 0)  # here


@trap("`break`")
def break_out(x, y):
    for _ in iron.range(8):
        y[:] = x
        break  # here


@trap("`return`")
def return_out(x, y):
    for _ in iron.range(8):
        y[:] = x
        return  # here


@trap("`continue`", "iron.when")
def continue_in_when(x, y):
    for i in iron.range(8):
        with iron.when(x[i] > 3):
            continue  # here
        y[i] = 1


@trap("`break`")
def break_in_when(x, y):
    y[:] = 0
    for i in iron.range(8):
        with iron.when(x[i] > 3):
            break  # here


@trap("`break`")
def break_from_python_loop_in_when(x, y):
    y[:] = 0
    for i in range(8):
        with iron.when(x[i] > 3):
            break  # here


@trap("`return`")
def return_in_when(x, y):
    with iron.when(x[0] > 3):
        return  # here
    y[:] = x


@trap("'k'", "iron.local")
def counter(x, y):
    k = 0
    for i in iron.range(8):
        y[i] = k
        k += 1  # here


@trap("'k'")
def counter_used_afterwards(x, y):
    k = 0
    for _ in iron.range(8):
        k += 1  # here
    y[:] = k


@trap("'acc'", "acc[:] = acc + x")
def rebound_accumulator(x, y):
    acc = iron.local((8,), I32)
    for _ in iron.range(3):
        acc = acc + x  # here
    y[:] = acc


@trap("'total'")
def scalar_accumulator(x, y):
    total = x[0]
    for i in iron.range(8):
        total += x[i]  # here
    y[:] = total


@trap("'first'")
def first_trip_flag(x, y):
    first = True
    for _ in iron.range(3):
        y[:] = x if first else y + 1
        first = False  # here


@trap("'a'")
def swap(x, y):
    a, b = iron.local((8,), I32, 1), iron.local((8,), I32, 2)
    for _ in iron.range(4):
        a, b = b, a  # here
    y[:] = a


@trap("'items'")
def append(x, y):
    items = []
    for _ in iron.range(3):
        items.append(1)  # here
    y[:] = len(items)


@trap("'state'")
def nested_container(x, y):
    state = {"seen": [0]}
    for _ in iron.range(3):
        state["seen"][0] += 1  # here


@trap("'push'")
def bound_method(x, y):
    push = [].append
    for _ in iron.range(3):
        push(1)  # here


@trap("'table'")
def numpy_array(x, y):
    table = np.zeros(8, I32)
    for _ in iron.range(3):
        table[0] += 1  # here


@trap("'bump'")
def closure_cell(x, y):
    k = 0

    def bump():
        nonlocal k
        k += 1
        return k

    for i in iron.range(8):
        y[i] = bump()  # here


def bump_global():
    global COUNT
    COUNT += 1


@trap("'bump_global'")
def module_variable(x, y):
    for _ in iron.range(8):
        bump_global()  # here


@trap("'box'")
def attribute(x, y):
    class Box:
        count = 0

    box = Box()
    for _ in iron.range(8):
        box.count += 1  # here


@trap("'Counter'")
def class_attribute(x, y):
    class Counter:
        count = 0

    for _ in iron.range(8):
        Counter.count += 1  # here


@trap("'numbers'")
def iterator(x, y):
    numbers = itertools.count()
    for i in iron.range(8):
        y[i] = next(numbers)  # here


@trap("'scale'", "iron.when")
def chosen_in_when(x, y):
    scale = 1
    with iron.when(x[0] > 0):
        scale = 2  # here
    y[:] = x * scale


@trap("'last'")
def set_in_a_loop_that_may_not_run(x, y):
    last = 0
    for _ in iron.range(x[0]):
        last = 1  # here
    y[:] = last


@trap("directly in a `for`")
def enumerated(x, y):
    for k, i in enumerate(iron.range(8)):  # here
        y[i] = k


@trap("directly in a `for`")
def comprehension(x, y):
    y[:] = sum([x[i] for i in iron.range(8)])  # here


@trap("directly in a `for`")
def inner_loop_of_a_comprehension(x, y):
    y[:] = len([0 for _ in range(2) for _ in iron.range(8)])  # here


@trap("generator")
def generator(x, y):
    def indices():
        for i in iron.range(8):  # here  # noqa: UP028
            yield i

    for k, i in enumerate(indices()):
        y[i] = k


@trap("outside the iron.range")
def value_escapes(x, y):
    for i in iron.range(8):
        doubled = x * i
    y[:] = doubled  # here


@trap("outside the iron.range")
def loop_variable_escapes(x, y):
    for i in iron.range(8):  # noqa: B007
        pass
    y[:] = x[i]  # here


@trap("outside the iron.when")
def value_escapes_a_branch(x, y):
    with iron.when(x[0] > 0):
        chosen = x[1]
    y[:] = chosen  # here


@pytest.mark.parametrize(("body", "words"), TRAPS)
def test_trap_is_refused(body, words):
    with refused(*words):
        one_core(body, X)


def test_a_counter_in_a_sequence_is_refused():
    with refused("'offset'"), Design("d") as design:
        xs, a = ObjectFifo("xs", (8,), I32), design.input("a", (64,), I32)
        with runtime_sequence():
            offset = 0
            for _ in iron.range(8):
                xs.fill(a[offset : offset + 8])
                offset += 8  # here


def test_harmless_python_is_accepted():
    def body(x, y):
        total, steps = iron.local((8,), I32), [1, 2]

        def add(value):
            total[:] = total + value

        for _ in range(2):
            for i in iron.range(3):
                t = x * i
                scratch = [t]
                scratch.append(t)
                for step in steps:
                    if step == 1:
                        continue
                    add(sum(scratch) * step)
            for i in iron.range(2):
                t = x + i
                with iron.when(i == 1):
                    u = t * 2
                    total += u
                with iron.when(i == 0):
                    u = t * 3
                    total -= u
        for _ in iron.range(0):
            raise AssertionError
        with contextlib.ExitStack() as stack:
            stack.enter_context(iron.when(x[1] == 1))
            total += 100
        y[:] = total

    np.testing.assert_array_equal(one_core(body, X), 2 * (12 * X + 2 * (X + 1) - 3 * X) + 100)


def test_values_are_taken_when_the_python_says():
    def body(x, y):
        kept = iron.local((8,), I32, init=x)
        first, doubled, view = kept[1], kept * 2, kept[::-1]
        kept[:] = 100
        y[:] = first + doubled + view

    np.testing.assert_array_equal(one_core(body, X), 1 + 2 * X + 100)


def test_code_without_source_is_checked_too():
    names = {"iron": iron}
    exec("def body(x, y):\n k = 0\n for i in iron.range(8):\n  y[i] = k\n  k += 1", names)
    with pytest.raises(iron.DesignError, match="<string>:5: Python variable 'k'"):
        one_core(names["body"], X)


def test_a_star_import_hides_no_built_in():
    assert set(iron.__all__).isdisjoint(dir(builtins))
