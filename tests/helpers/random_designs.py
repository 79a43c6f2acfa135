"""Seeded random dataflow graphs, each with its NumPy evaluation.

`random_design(seed)` is legal, though it may not fit its device. With `pinned=True` every depth is fixed at
random, so some deadlock; `mutation` then breaks a count, a depth or an order on purpose. With `storage=True`
links also send views, regroup objects, split and join the last axis, and hold constants. With `launches=True` the host
also gathers, scatters, alternates tensors and moves by a parameter, and cores take FIFOs at unrelated rates.
"""

import random
from dataclasses import dataclass, field

import numpy as np

import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence

DEVICES = ("npu1", "npu2", "npu1_1col", "npu1_2col", "npu2_1col", "npu2_3col")
MUTATIONS = ("count", "depth", "order")


@dataclass
class Stream:
    fifo: ObjectFifo
    values: np.ndarray
    """Every object of one launch."""
    used: bool = False


@dataclass
class Case:
    design: Design
    inputs: dict = field(default_factory=dict)
    expected: dict = field(default_factory=dict)


def random_design(seed, device=None, *, cores=True, pinned=False, mutation=None, storage=False, launches=False):
    return _Builder(seed, device, cores, pinned, mutation, storage, launches).case


class _Builder:
    def __init__(self, seed, device, cores, pinned, mutation, storage, launches):
        self.rng = rng = random.Random(seed)
        self.data = np.random.default_rng(seed)
        self.chance = random.Random(~seed)
        self.pinned, self.mutation, self.launches = pinned, mutation, launches
        self.dtype = rng.choice([np.int8, np.int16, np.int32])
        self.streams, self.transfers, self.sources = [], [], 0
        with Design(f"random {seed}", device=device or rng.choice(DEVICES)) as design:
            self.design, self.case = design, Case(design)
            columns = design.target.columns
            self.cores_left, self.count = 4 * columns if cores else 0, rng.choice([2, 4, 6, 12])
            if launches and rng.random() < 0.15:
                self.count = rng.choice([34, 70])
            for _ in range(rng.randint(1, min(5, 2 + columns))):
                self.source()
            steps = [self.forward, self.split, self.join] + [self.combine] * 4 * cores + [self.window] * cores
            if storage:
                steps += [self.transpose_halves, self.regroup, self.regroup, self.swap_columns, self.constant]
            if launches and cores:
                steps += [self.scale]
            for _ in range(rng.randint(1, 2 + min(10, 2 * columns))):
                rng.choice(steps)()
            for stream in self.streams:
                if not stream.used or rng.random() < 0.03:
                    self.sink(stream)
            rng.shuffle(self.transfers)
            with runtime_sequence():
                for transfer in self.transfers:
                    transfer()

    def mutate(self, kind):
        if self.mutation == kind and self.chance.random() < 0.6:
            self.mutation = None
            return True
        return False

    def depth(self, least=1):
        if not self.pinned:
            return self.rng.choice([None, None, None, None, self.count * 2 + 1] if self.count < 4 else [None])
        depth = max(least, self.rng.choice([1, 2, 2, 3, 4]))
        return least if self.mutate("depth") else depth

    def fifo(self, shape):
        layout = iron.tiled(2, 4) if not self.pinned and shape[0] % 2 == 0 and self.rng.random() < 0.1 else None
        via = self.rng.choice([None] * 8 + ["dma", "packet"])
        return ObjectFifo(f"f{len(self.design.fifos)}", shape, self.dtype, self.depth(), layout=layout, via=via)

    def pick(self, suits=lambda stream: True):
        options = [stream for stream in self.streams if suits(stream)]
        fresh = [stream for stream in options if not stream.used]
        return self.rng.choice(fresh if fresh and self.rng.random() < 0.75 else options) if options else None

    def add(self, fifo, values, inputs=()):
        self.streams.append(Stream(fifo, values))
        for stream in inputs:
            stream.used = True

    def host_view(self, name, values, declare):
        """A tensor that holds the objects side by side, or one after another, and a way to move them."""
        count, rows, cols = values.shape
        across, style = self.rng.random() < 0.4, self.rng.choice(["whole", "range", "iron.range"])
        array = np.concatenate(values, axis=1) if across else values
        tensor = declare(name, array.shape, self.dtype)
        view = tensor.tiles((rows, cols))[0] if across else tensor
        count -= count > 1 and self.mutate("count")

        def move(verb):
            if style == "whole":
                verb(view[:count])
            for i in range(count if style == "range" else 0):
                verb(view[i])
            for i in iron.range(count if style == "iron.range" else 0):
                verb(view[i])

        return array, move

    def indexed_view(self, name, values, declare, arrays):
        """The objects lie scattered over a larger tensor, and an input says where."""
        places = self.data.permutation(len(values) + 3)[: len(values)].astype(np.int16)
        arrays[name] = np.zeros((len(values) + 3, *values.shape[1:]), self.dtype)
        arrays[name][places], self.case.inputs[f"{name}_ids"] = values, places
        tensor = declare(name, arrays[name].shape, self.dtype)
        ids = self.design.input(f"{name}_ids", places.shape, np.int16)
        return lambda verb: verb(tensor[ids])

    def shifted_view(self, name, values, declare, arrays):
        """The objects start where a parameter says, by way of a remainder or not."""
        wraps, start = self.rng.random() < 0.5, self.rng.randrange(3)
        arrays[name] = np.pad(values, ((start, 2 - start), (0, 0), (0, 0)))
        self.case.inputs[f"{name}_start"] = start + 30 if wraps else start
        tensor = declare(name, arrays[name].shape, self.dtype)
        parameter = Parameter(f"{name}_start", np.int32, bounds=(0, 99 if wraps else 2))
        first = parameter % 3 if wraps else parameter
        return lambda verb: verb(tensor[first : first + len(values)])

    def alternating_view(self, name, values, declare, arrays):
        """The upper and the lower rows of the objects are in two tensors."""
        halves = dict(zip((name, f"{name}_rest"), np.split(values, [values.shape[1] // 2], 1), strict=True))
        arrays |= {key: half for key, half in halves.items() if half.size}
        tensors = [declare(key, half.shape, self.dtype) for key, half in halves.items() if half.size]

        def move(verb):
            for i in iron.range(len(values)):
                for tensor in tensors:
                    verb(tensor[i])

        return move

    def transfer(self, name, values, declare, arrays, verb):
        if self.launches and self.rng.random() < 0.5:
            view = self.rng.choice([self.indexed_view, self.shifted_view, self.alternating_view])
            move = view(name, values, declare, arrays)
        else:
            arrays[name], move = self.host_view(name, values, declare)
        self.transfers.append(lambda: move(verb))

    def source(self, count=None, shape=(4, 8)):
        values = self.data.integers(-100, 100, (count or self.count, *shape)).astype(self.dtype)
        fifo = self.fifo(shape)
        self.transfer(f"in{self.sources}", values, self.design.input, self.case.inputs, fifo.fill)
        self.sources += 1
        self.add(fifo, values)
        return self.streams[-1]

    def sink(self, stream):
        name = f"out{len(self.case.expected)}"
        self.transfer(name, stream.values, self.design.output, self.case.expected, stream.fifo.drain)

    def room(self):
        return sum(not stream.used for stream in self.streams) + self.sources < 10

    def forward(self):
        stream = self.pick()
        repeat, pad = self.rng.choice([1, 1, 2, 3]), self.rng.choice([0, 0, 0, 2])
        repeat = repeat if len(stream.values) <= 12 else 1
        values = np.pad(np.repeat(stream.values, repeat, 0), ((0, 0), (pad, 0), (0, 0)))
        self.add(stream.fifo.forward(repeat, ((pad, 0), (0, 0)), depth=self.depth()), values, [stream])

    def split(self):
        stream = self.pick(lambda stream: stream.values.shape[1] % 4 == 0)
        if stream and self.room():
            parts = self.rng.choice([2, 2, 4]) if self.dtype is np.int32 and self.design.target.columns > 1 else 2
            for fifo, values in zip(stream.fifo.split(parts), np.split(stream.values, parts, 1), strict=True):
                self.add(fifo, values, [stream])

    def transpose_halves(self):
        """Each object goes on as its left half and then its right, in objects of the same shape or half as high."""
        stream = self.pick()
        _, rows, cols = stream.values.shape
        shape = (self.rng.choice([rows, rows // 2]) if rows % 2 == 0 else rows, cols)
        fifo = stream.fifo.forward(view=lambda v: v.tiles((rows, cols // 2)), shape=shape, depth=self.depth())
        self.add(fifo, np.stack(np.split(stream.values, 2, 2), 1).reshape(-1, *shape), [stream])

    def regroup(self):
        stream = self.pick()
        count, rows, cols = stream.values.shape
        shape = (self.rng.choice([n for n in (2, 3, 4, 6, 8, 12) if count * rows % n == 0] or [rows]), cols)
        self.add(stream.fifo.forward(shape=shape, depth=self.depth()), stream.values.reshape(-1, *shape), [stream])

    def swap_columns(self):
        stream = self.pick()
        left, right = stream.fifo.split(2, axis=1, depth=self.depth())
        fifo = ObjectFifo.join([right, left], axis=1, depth=self.depth())
        self.add(fifo, np.roll(stream.values, stream.values.shape[2] // 2, 2), [stream])

    def constant(self):
        table = self.data.integers(-100, 100, (8, 8)).astype(self.dtype)
        fifo = ObjectFifo("table", table.shape, self.dtype, init=[table]).forward(shape=(4, 8))
        self.add(fifo, np.tile(table.reshape(2, 4, 8), (self.count // 2, 1, 1)))

    def alike(self, first, most):
        group = [first]
        for _ in range(self.rng.randint(0, most - 1)):
            other = self.pick(lambda s: s.values.shape == first.values.shape and not any(s is g for g in group))
            group += [other] if other else []
        return group

    def join(self):
        group = self.alike(self.pick(), 3)
        fifo = ObjectFifo.join([stream.fifo for stream in group], depth=self.depth())
        self.add(fifo, np.concatenate([stream.values for stream in group], 1), group)

    def combine(self):
        """A core that sums its inputs, in bursts of objects from each, into one or more outputs."""
        if not self.cores_left:
            return
        self.cores_left -= 1
        rng, group = self.rng, self.alike(self.pick(), self.rng.choice([2, 2, 2, 3, 4]))
        count, *shape = group[0].values.shape
        burst = rng.choice([b for b in (1, 1, 1, 2, 3, count) if count % b == 0])
        burst = count if self.mutate("order") else burst
        outputs = [self.fifo(tuple(shape)) for _ in range(rng.choice([1, 1, 1, 2, 3]) if self.room() else 1)]
        weights = [rng.randint(1, 5) for _ in group]
        trips = count // burst + self.chance.choice([-1, 1] if count > burst else [1]) * self.mutate("count")
        by_branch = rng.random() < 0.3

        @core
        def combine():
            total = iron.local((burst, *shape), self.dtype)
            for _ in iron.range(trips):
                total[:] = 0
                if by_branch:
                    for step in iron.range(len(group) * burst):
                        for number, (stream, weight) in enumerate(zip(group, weights, strict=True)):
                            with iron.when(step // burst == number), stream.fifo.consume() as x:
                                total[step % burst] += x * weight
                for stream, weight in zip(group * (not by_branch), weights, strict=False):
                    for i in iron.range(burst):
                        with stream.fifo.consume() as x:
                            total[i] += x * weight
                for i in iron.range(burst):
                    for number, fifo in enumerate(outputs):
                        with fifo.produce() as y:
                            y[:] = total[i] + number

        values = sum(stream.values * weight for stream, weight in zip(group, weights, strict=True))
        for number, fifo in enumerate(outputs):
            self.add(fifo, values + number, group)

    def scale(self):
        """A core that takes one gain for the whole launch, and one offset for every few objects of a stream."""
        if not (self.cores_left and self.room()):
            return
        self.cores_left -= 1
        stream = self.pick()
        count, *shape = stream.values.shape
        groups = self.rng.choice([n for n in range(1, count + 1) if count % n == 0])
        gain, offsets = self.source(1, (1, shape[1])), self.source(groups, (1, shape[1]))
        fifo = self.fifo(tuple(shape))

        @core
        def scale():
            with gain.fifo.consume() as factor:
                for _ in iron.range(groups):
                    with offsets.fifo.consume() as offset:
                        for _ in iron.range(count // groups):
                            with stream.fifo.consume() as x, fifo.produce() as y:
                                y[:] = x * factor + offset

        values = stream.values * gain.values + np.repeat(offsets.values, count // groups, 0)
        self.add(fifo, values, [stream, gain, offsets])

    def window(self):
        """A core that takes the difference of neighbouring objects, and passes the last one on as it is."""
        stream = self.pick(lambda stream: len(stream.values) > 1)
        if not (self.cores_left and stream):
            return
        self.cores_left -= 1
        count, *shape = stream.values.shape
        fifo = self.fifo(tuple(shape))

        @core
        def window():
            for _ in iron.range(count - 1):
                old, new = stream.fifo.acquire(2)
                with fifo.produce() as y:
                    y[:] = new - old
                stream.fifo.release(1)
            with stream.fifo.consume() as x, fifo.produce() as y:
                y[:] = x

        if self.pinned:
            stream.fifo.set_depth(window, self.depth(least=2))
        self.add(fifo, np.concatenate([np.diff(stream.values, axis=0), stream.values[-1:]]), [stream])
