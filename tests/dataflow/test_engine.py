"""The engine with a clock and without: against hand calculation, and against running every event."""

import random
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from iron.dataflow.components import cyclic_components
from iron.dataflow.engine import Clock, Engine, TooLong
from iron.dataflow.script import Activity, CountedLoop, Give, PortBinding, Process, Script, Serve, Spend, Take, Transmit

CLOCK = Clock(cycles_per_word=1, cycles_per_host_word=1, hand_over=1)
WORK = Activity("work")
SEEDS = st.integers(0, 1 << 32)


def process(*nodes, ports=()):
    return Process(Script(nodes), [PortBinding(*port) for port in ports])


def loop(trips, *nodes):
    return CountedLoop(trips, Script(nodes))


def timed(processes, initial, exact_turns=0, clock=CLOCK):
    engine = Engine(processes, initial, clock)
    assert engine.run(10**7, exact_turns) == {}
    return engine.record


def test_host_memory_is_shared_equally():
    """Alone each would take 1000 and 3000 cycles. The first ends at 2000, and the second has 2000 left then."""
    streams = [process(Transmit(100, 0, "short", WORK)), process(Transmit(300, 0, "long", WORK))]
    shims = [process(Serve("short", 100, 10.0, True, WORK)), process(Serve("long", 300, 10.0, True, WORK))]
    record = timed(streams + shims, {})
    assert [record.busy(stream) for stream in streams] == [2000, 4000]


@pytest.mark.parametrize(("reads", "cycles"), [((True, True), 2000), ((True, False), 1250)])
def test_reads_and_writes_together_may_get_more_than_either_alone(reads, cycles):
    streams = [process(Transmit(100, 0, shim, WORK)) for shim in range(2)]
    shims = [process(Serve(shim, 100, 10.0, reads[shim], WORK)) for shim in range(2)]
    assert timed(streams + shims, {}, clock=CLOCK._replace(duplex=1.6)).cycles == cycles


def random_pipelines(seed):
    """Chains of stages with their own loop nests and speeds, which share host memory."""
    rng, processes, initial = random.Random(seed), [], {}
    for chain in range(rng.randint(1, 3)):
        outer, inner, stages = rng.randint(1, 20), rng.randint(1, 30), rng.randint(1, 3)
        words, tasks = rng.randint(1, 300), rng.choice([1, 1, 3])
        for stage in range(stages + 1):
            ports = []
            if stage > 0:
                ports.append(((chain, stage - 1, "full"), (chain, stage - 1, "free")))
            if stage < stages:
                initial[chain, stage, "free"] = rng.randint(1, 4)
                ports.append(((chain, stage, "free"), (chain, stage, "full")))
            work = Spend(rng.randint(1, 400), WORK) if stage else Transmit(words, 20, chain, WORK)
            trip = loop(inner, *map(Take, range(len(ports))), work, *map(Give, range(len(ports))))
            processes.append(process(loop(outer * tasks, trip, Spend(rng.choice([1, 50, 9000]), WORK)), ports=ports))
        task = Serve(chain, outer * inner * words, rng.random() * 2, chain == 1, WORK)
        processes.append(process(*[Spend(rng.randint(1, 3000), WORK), task] * tasks))
    return processes, initial


@given(SEEDS)
def test_skipping_periods_keeps_the_time(seed):
    processes, initial = random_pipelines(seed)
    quick, slow = timed(processes, initial), timed(processes, initial, exact_turns=inf)
    assert quick.cycles == pytest.approx(slow.cycles, rel=0.01)
    for each in processes:
        assert sum(quick.activities(each).values()) == quick.cycles
        assert abs(quick.busy(each) - slow.busy(each)) <= 0.03 * slow.cycles
        assert quick.busy_shares(each, 50).mean() * quick.cycles == pytest.approx(quick.busy(each))


def random_ring(seed):
    """Processes in a circle with rates that need not agree, so that many get stuck, some of them late."""
    rng, count = random.Random(seed), 2 + seed % 3
    processes, initial = [], {}
    for number in range(count):
        before = (number - 1) % count
        initial[2 * number], initial[2 * number + 1] = rng.randint(0, 200), rng.randint(0, 200)
        steps = [Take(0, rng.randint(2, 3)), Give(0, rng.randint(2, 3)), Take(1, 2), Give(1, rng.randint(2, 3))]
        rng.shuffle(steps)
        body = loop(rng.randint(1, 40), loop(rng.randint(1, 9), *steps[:2]), loop(rng.randint(1, 9), *steps[2:]))
        processes.append(process(body, ports=[(2 * before, 2 * before + 1), (2 * number + 1, 2 * number)]))
    return processes, initial


def stuck_by_brute_force(processes, initial):
    values, pending = dict(initial), [list(each.script.exchanges())[::-1] for each in processes]
    taken, moved = dict.fromkeys(initial, 0), True
    while moved:
        moved = False
        for each, steps in zip(processes, pending, strict=True):
            while steps:
                step = steps[-1]
                if isinstance(step, Give):
                    values[each.target(step.port)] += step.units
                elif values[each.source(step.port)] >= step.units:
                    values[each.source(step.port)] -= step.units
                    taken[each.source(step.port)] += step.units
                else:
                    break
                steps.pop()
                moved = True
    sources = {number: processes[number].source(steps[-1].port) for number, steps in enumerate(pending) if steps}
    return {number: (source, taken[source]) for number, source in sources.items()}


@given(SEEDS, st.sampled_from([None, CLOCK]))
def test_processes_get_stuck_exactly_where_they_would_step_by_step(seed, clock):
    processes, initial = random_ring(seed)
    stalls = Engine(processes, initial, clock).run(10**7)
    assert {number: (s.semaphore, s.taken) for number, s in stalls.items()} == stuck_by_brute_force(processes, initial)


def test_a_late_stall_is_found_without_going_through_the_trips():
    producer = process(loop(10**12, Take(0), Give(0)), ports=[("free", "full")])
    consumer = process(loop(10**12 + 1, Take(0), Give(0)), ports=[("full", "free")])
    (stall,) = Engine([producer, consumer], {"free": 2}).run(budget=10_000).values()
    assert (stall.semaphore, stall.taken) == ("full", 10**12)
    with pytest.raises(TooLong):
        Engine([producer, consumer], {"free": 2}).run(budget=10_000, exact_turns=inf)


def test_only_processes_on_a_cycle_need_to_be_run():
    def using(*ports):
        return process(*(step for port in range(len(ports)) for step in (Take(port), Give(port))), ports=ports)

    triangle = [using((0, 1), (5, 4)), using((1, 0), (2, 3)), using((3, 2), (4, 5), (6, 7))]
    tail = [using((7, 6), (8, 9)), using((9, 8))]
    (component,) = cyclic_components(triangle + tail)
    assert list(component) == [0, 1, 2] and list(component[2].script.taken) == [0, 1]
    assert cyclic_components(tail) == []
