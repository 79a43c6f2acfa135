"""Seeded random cores with more FIFOs than channels, used in nests of loops at unrelated rates.

Each core keeps a running hash of all that it has taken and writes it to its outputs, so any wrong order shows.
"""

import random
from collections import Counter
from typing import NamedTuple

import numpy as np
from random_designs import Case

import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence
from iron.library import Stream

MOST_ROUNDS = 5


class Port(NamedTuple):
    name: str
    size: int
    dtype: type


class Repeat(NamedTuple):
    trips: int
    body: list
    every: int = 1
    """The body runs on one trip in so many."""


def crowded_cores(seed, device):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    with Design(f"crowded {seed}", device=device) as design:
        case, rounds = Case(design), rng.randint(1, MOST_ROUNDS)
        parameter = Parameter("rounds", np.int32, bounds=(1, MOST_ROUNDS)) if rng.random() < 0.4 else None
        if parameter is not None:
            case.inputs["rounds"] = rounds
        for group in range(rng.randint(1, max(1, design.columns // 2))):
            _add_group(case, f"g{group}", rng, data, rounds, rounds if parameter is None else parameter)
    return case


def _add_group(case, name, rng, data, rounds, traced_rounds):
    """One core, or two that take the same inputs. They run a head once, and then a body for each round."""

    def ports(kind, count):
        dtypes = [np.int32, np.int32, np.int16, np.int8]
        return [Port(f"{name}_{kind}{n}", rng.choice([4, 8, 12]), rng.choice(dtypes)) for n in range(count)]

    inputs, outputs = ports("in", rng.randint(2, 5)), ports("out", rng.choice([1, 1, 2, 3]))
    unused = rng.sample(inputs + outputs, len(inputs + outputs))
    cut = rng.randrange(len(unused))
    head, body = _nest(rng, unused[:cut], 2), _nest(rng, unused[cut:], 2)
    once, each = Counter(_visits(head)), Counter(_visits(body))

    def tensor_view(declare, port, label):
        tensor = declare(label, (once[port] + MOST_ROUNDS * each[port], port.size), port.dtype)
        return tensor[: once[port] + traced_rounds * each[port]]

    fifos = {}
    for port in inputs:
        stream = Stream.load(tensor_view(case.design.input, port, port.name), (port.size,))
        shape = once[port] + MOST_ROUNDS * each[port], port.size
        case.inputs[port.name] = data.integers(-100, 100, shape).astype(port.dtype)
        way = rng.choice(["host"] * 4 + ["link", "core"])
        fifos[port] = (
            stream.fifo.forward() if way == "link" else (stream.map(np.copy) if way == "core" else stream).fifo
        )
    for twin in range(rng.choice([1, 1, 2])):
        fifos |= {port: ObjectFifo(f"{port.name}_{twin}", (port.size,), port.dtype) for port in outputs}

        @core
        def work():
            state = iron.local((4,), np.int32, twin)
            _trace(head, fifos, state)
            for _ in iron.range(traced_rounds):
                _trace(body, fifos, state)

        with runtime_sequence():
            for port in outputs:
                fifos[port].drain(tensor_view(case.design.output, port, fifos[port].name))
                case.expected[fifos[port].name] = np.zeros(
                    (once[port] + MOST_ROUNDS * each[port], port.size), port.dtype
                )
        state, done = np.full(4, twin, np.int32), Counter()
        for port in _visits([*head, Repeat(rounds, body)]):
            if port in inputs:
                state = state * 3 + case.inputs[port.name][done[port], -4:]
            else:
                case.expected[fifos[port].name][done[port]] = np.tile(state, port.size // 4)
            done[port] += 1


def _nest(rng, ports, depth):
    """Uses each of some ports, in loops."""
    items = []
    while ports:
        length = rng.randint(1, len(ports))
        if depth and rng.random() < 0.7:
            trips, every = rng.choice([2, 3, 5, 17, 19]), rng.choice([1, 1, 1, 3])
            items.append(Repeat(trips, _nest(rng, ports[:length], depth - 1), every))
        else:
            items += ports[:length]
        ports = ports[length:]
    return items


def _visits(items):
    for item in items:
        if isinstance(item, Port):
            yield item
        else:
            for _ in range(0, item.trips, item.every):
                yield from _visits(item.body)


def _trace(items, fifos, state):
    for item in items:
        if isinstance(item, Repeat):
            for trip in iron.range(item.trips):
                with iron.when(trip % item.every == 0):
                    _trace(item.body, fifos, state)
        elif "_in" in item.name:
            with fifos[item].consume() as x:
                state[:] = state * 3 + x[-4:]
        else:
            with fifos[item].produce() as y:
                y.reshape(-1, 4)[:] = state
