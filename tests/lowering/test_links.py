"""Memory tiles as storage: views, regrouping, splits and joins on any axis, constants and very large objects."""

import random
from math import prod

import numpy as np
import pytest
from peer import assert_conforms, derive, needs_aiecc
from support import I32, host, refused

import iron
from iron import Design, ObjectFifo, Parameter, core
from iron.device.tiles import MEM

DEVICES = ("npu1", "npu2")


def tiles(array, shape):
    """NumPy's answer to `view.tiles(shape)`, for a matrix."""
    (rows, cols), (height, width) = shape, array.shape
    return array.reshape(height // rows, rows, width // cols, cols).swapaxes(1, 2)


class NumpyView(np.ndarray):
    """Lets one function be applied both to a link's object and to its values."""

    def tiles(self, shape):
        return tiles(self, shape)

    def broadcast_to(self, shape):
        return np.broadcast_to(self, shape, subok=True)


def copier(source, count, layout=None):
    """A core that passes a FIFO's objects on."""
    copy = ObjectFifo(f"{source.name}.copy", source.shape, source.dtype, layout=layout)

    @core
    def work():
        for _ in iron.range(count):
            with source.consume() as x, copy.produce() as y:
                y[:] = x

    return copy


def check(design, reference):
    """Several launches, also in random interleavings, must give what `reference` does, and must be timed."""
    program = iron.compile(design)
    for seed in (None, 1):
        session = program.load(seed=seed)
        for launch in range(3 if seed is None else 2):
            inputs = program.sequence().sample_arguments(launch, {})
            outputs = session.run(**inputs)
            for name, expected in reference(**inputs).items():
                np.testing.assert_array_equal(outputs[name].ravel(), np.ravel(expected))
    longest = max(np.asarray(output).nbytes for output in outputs.values())
    assert program.profile().array_seconds > longest / 30e9
    return program


def forwarding(device, held, dtype, view, shape, *, count=3, through_core=False, **options):
    size = (view or (lambda x: x))(np.zeros(held).view(NumpyView)).size * options.get("repeat", 1)
    objects = count * size // prod(shape)
    with Design("forwarding", device=device) as design:
        xs = ObjectFifo("xs", held, dtype)
        ys = xs.forward(view=view, shape=shape, name="ys", **options)
        out = copier(ys, objects) if through_core else ys
        host(design, {xs: count}, {out: objects})

    def reference(xs):
        viewed = [(view(x.view(NumpyView)) if view else x).ravel() for x in xs]
        return {out.name: np.repeat(viewed, options.get("repeat", 1), axis=0)}

    return design, reference


VIEWS = {
    "tiles": ((32, 64), np.int8, lambda v: v.tiles((8, 16)), (8, 16), {}),
    "tiles by column": ((32, 64), np.int16, lambda v: v.tiles((8, 16)).transpose(1, 0, 2, 3), (8, 16), {}),
    "transpose": ((24, 10), I32, lambda v: v.T, (24,), {}),
    "crop": ((20, 24), np.int16, lambda v: v[3:15:2, 4:20], (3, 16), {}),
    "rows reversed": ((6, 8), I32, lambda v: v[::-1], (8,), {}),
    "five dimensions": ((3, 4, 5, 6, 2), I32, lambda v: v.transpose(3, 1, 4, 0, 2), (15,), {}),
    "long prime rows": ((40, 600), I32, lambda v: v[:, :521], (521,), {}),
    "many prime rows": ((521, 4), I32, lambda v: v[:, 1:3], (2,), {}),
    "whole, many times": ((16, 16), I32, lambda v: v.tiles((4, 4)).broadcast_to((100, 4, 4, 4, 4)), (4, 4), {}),
    "whole, thousands of times": ((4, 4), I32, lambda v: v.T.broadcast_to((3000, 4, 4)), (4, 4), {"count": 1}),
    "each strip a few times": (
        (16, 16),
        I32,
        lambda v: v.tiles((4, 4))[:, None].broadcast_to((4, 3, 4, 4, 4)),
        (4, 4),
        {},
    ),
    "each strip many times": (
        (16, 16),
        I32,
        lambda v: v.tiles((4, 4))[:, None].broadcast_to((4, 40, 4, 4, 4)),
        (4, 4),
        {},
    ),
    "upsampled": ((20, 3), I32, lambda v: v[:, None, :, None].broadcast_to((20, 2, 3, 2)), (40, 6), {}),
    "deep and repeated": ((8, 8), I32, lambda v: v.T, (8,), {"repeat": 30, "depth": 3}),
    "cut up": ((8, 16), np.int8, None, (2, 4), {}),
    "gathered": ((4,), I32, None, (3, 4), {"count": 9}),
    "regrouped": ((6,), I32, None, (4,), {"count": 4}),
    "views gathered": ((4, 6), I32, lambda v: v.T[:3], (3, 3, 4), {}),
    "in blocks": (
        (32, 32),
        np.int8,
        lambda v: v.tiles((16, 16)),
        (16, 16),
        {"layout": iron.tiled(4, 8), "through_core": True},
    ),
    "to a core": ((64, 64), I32, lambda v: v.tiles((16, 16)), (16, 16), {"repeat": 2, "through_core": True}),
}
LARGE = {
    "a whole tile": ((256, 512), I32, lambda v: v.tiles((64, 64)), (64, 64), {"count": 2}),
    "two tiles, by rows": ((384, 512), I32, None, (512,), {"count": 2}),
    "three tiles, by columns": ((768, 1024), np.int16, lambda v: v.tiles((768, 32)), (32, 32), {"count": 2}),
    "two tiles, in tiles, twice": ((512, 512), I32, lambda v: v.tiles((64, 64)), (64, 64), {"count": 1, "repeat": 2}),
    "two tiles, by narrow columns": ((400, 512), I32, lambda v: v.tiles((400, 8)), (400, 8), {"count": 1}),
    "three tiles, in odd tiles": ((1500, 1000), np.int8, lambda v: v.tiles((100, 100)), (100, 100), {"count": 1}),
    "gathered into two tiles": ((1024,), I32, None, (200, 1024), {"count": 400}),
}


def named(case, device):
    *arguments, options = (VIEWS | LARGE)[case]
    return forwarding(device, *arguments, **options)


@pytest.mark.parametrize("case", [*VIEWS, *LARGE])
def test_a_link_sends_its_view(case):
    check(*named(case, DEVICES[len(case) % 2]))


def test_a_large_object_lies_in_neighbouring_memory_tiles():
    program = iron.compile(named("three tiles, by columns", "npu1")[0])
    assert len({storage.tile for storage in program.design.storage if storage.tile.kind is MEM}) == 3


def test_large_objects_give_up_their_second_buffer_before_they_are_refused():
    check(*forwarding("npu1_1col", (300, 256), I32, lambda v: v.tiles((30, 32)), (30, 32), count=2))


@pytest.mark.parametrize("device", ["npu1_1col", "npu2_1col"])
def test_a_view_of_gathered_tiles_needs_one_copy_of_them(device):
    with Design("untile", device=device) as design:
        xs = ObjectFifo("xs", (32, 32), I32)
        rows = (
            copier(xs, 192)
            .forward(shape=(8, 12, 32, 32))
            .forward(view=lambda v: v.transpose(0, 2, 1, 3), shape=(384,), name="rows")
        )
        host(design, {xs: 192}, {rows: 512})
    program = check(design, lambda xs: {"rows": xs.reshape(2, 8, 12, 32, 32).swapaxes(2, 3)})
    assert len(program.design.links) == 1


def random_view(rng, shape):
    """A few view operations, as a function. The last axis stays whole words of int32."""
    steps = []
    probe = np.zeros(shape).view(NumpyView)
    for _ in range(rng.randint(1, 3)):
        kind, axis = rng.choice(["transpose", "slice", "broadcast"]), rng.randrange(probe.ndim)
        if kind == "transpose":
            order = rng.sample(range(probe.ndim), probe.ndim)
            steps.append(lambda v, order=order: v.transpose(*order))
        elif kind == "slice":
            key = (*[slice(None)] * axis, slice(rng.randrange(probe.shape[axis]), None, rng.randint(1, 2)))
            steps.append(lambda v, key=key: v[key])
        else:
            key = (*[slice(None)] * axis, None)
            wide = (*probe.shape[:axis], rng.choice([2, 3, 20]), *probe.shape[axis:])
            steps.append(lambda v, key=key, wide=wide: v[key].broadcast_to(wide))
        probe = steps[-1](probe)

    def view(v):
        for step in steps:
            v = step(v)
        return v

    return view, probe.size


@pytest.mark.parametrize("seed", range(20))
def test_random_views_equal_numpy(seed):
    rng = random.Random(seed)
    held = tuple(rng.choice([2, 3, 4, 6, 8]) for _ in range(rng.randint(1, 4)))
    view, size = random_view(rng, held)
    piece = rng.choice([n for n in range(1, 2 * size + 1) if 2 * size % n == 0 and n > size / 200])
    check(*forwarding(DEVICES[seed % 2], held, I32, view, (piece,), count=2, depth=rng.choice([None, None, 1, 3])))


def swapping(device, shape, dtype, parts, axis, layout=None):
    """Split along an axis, pass through cores if there is a layout, and join in the opposite order."""
    with Design("swapping", device=device) as design:
        xs = ObjectFifo("xs", shape, dtype)
        pieces = xs.split(parts, axis=axis, layout=layout)
        if layout:
            pieces = [copier(piece, 5, layout) for piece in pieces]
        host(design, {xs: 5}, {ObjectFifo.join(pieces[::-1], axis=axis, name="out"): 5})
    cuts = parts if isinstance(parts, int) else np.cumsum(parts)[:-1]
    along = axis % len(shape) + 1
    return design, lambda xs: {"out": np.concatenate(np.split(xs, cuts, along)[::-1], along)}


SPLITS = {
    "columns": ((6, 16), np.int16, 4, 1),
    "unequal, from the end": ((3, 4, 20), np.int8, [4, 12, 4], -1),
    "middle axis": ((3, 6, 2), I32, 3, 1),
    "single words": ((5, 2), I32, 2, 1),
    "a tree": ((4, 18), I32, 9, 1),
    "in blocks": ((8, 32), np.int8, 2, 1, iron.tiled(4, 8)),
    "over two tiles": ((320, 512), I32, 2, 1),
}


@pytest.mark.parametrize("case", SPLITS)
def test_splits_and_joins_take_any_axis(case):
    check(*swapping(DEVICES[len(case) % 2], *SPLITS[case]))


def test_initial_objects_are_joined_in_their_places():
    first = np.arange(8, dtype=I32).reshape(2, 4)
    with Design("delayed") as design:
        now, delayed = ObjectFifo("now", (2, 2), I32), ObjectFifo("delayed", (2, 4), I32, init=[first])
        host(design, {now: 1, delayed: 1}, {ObjectFifo.join([now, delayed], axis=1, name="out"): 1})
    program, ones = iron.compile(design), np.ones((1, 2, 2), I32)
    for held, sent in ((first, first + 10), (first + 10, first)):
        np.testing.assert_array_equal(program.run(now=ones, delayed=sent[None])["out"][0], np.hstack([ones[0], held]))


def product_with_weights(device, rows=3):
    """Weights too large for a core stay in a memory tile, and are sent again for each block of rows."""
    weights = np.random.default_rng(0).integers(-8, 8, (256, 384), np.int8)
    with Design("weights", device=device) as design:
        stored = ObjectFifo("stored", weights.shape, np.int8, init=[weights])
        ws = stored.forward(view=lambda w: w.tiles((256, 32)), shape=(256, 32))
        xs, ys = ObjectFifo("xs", (16, 256), np.int8), ObjectFifo("ys", (16, 32), I32)

        @core
        def multiply():
            for _ in iron.range(rows):
                with xs.consume() as x:
                    for _ in iron.range(12):
                        with ws.consume() as w, ys.produce() as y:
                            y[:] = iron.matmul(x, w)

        host(design, {xs: rows}, {ys: rows * 12})
    return design, lambda xs: {"ys": tiles(xs.reshape(-1, 256).astype(I32) @ weights, (16, 32))}


@pytest.mark.parametrize("device", DEVICES)
def test_weights_stay_in_a_memory_tile(device):
    program = check(*product_with_weights(device))
    assert sum(channel.words for channel in program.sequence().code.program.channels) == 3 * (1024 + 12 * 512)


def constants(device):
    table = np.arange(48, dtype=I32).reshape(3, 2, 8)
    with Design("constants", device=device) as design:
        xs, halved = ObjectFifo("xs", (2, 4), I32), ObjectFifo("halved", (2, 8), I32, init=table)
        left, right = halved.split(2, axis=1)
        joined = ObjectFifo.join([xs, ObjectFifo("bias", (2, 2), I32, init=[7]), left], axis=1, name="joined")
        host(design, {xs: 6}, {joined: 6, right.forward(shape=(3, 2, 4), name="right"): 2})
    twice = np.tile(table, (2, 1, 1))
    sevens = np.full((6, 2, 2), 7)
    return design, lambda xs: {"joined": np.concatenate([xs, sevens, twice[..., :4]], 2), "right": twice[..., 4:]}


def test_constants_can_be_split_joined_and_gathered():
    check(*constants("npu1"))


def test_a_constant_gives_as_much_as_each_launch_takes():
    with Design("any number") as design:
        n = Parameter("n", I32, bounds=(1, 500))
        rows = ObjectFifo("table", (2, 4), I32, init=[np.arange(8).reshape(2, 4)]).forward(shape=(4,))
        total = ObjectFifo("total", (4,), I32)

        @core
        def add():
            with total.produce() as y:
                y[:] = 0
                for _ in iron.range(2 * n):
                    with rows.consume() as x:
                        y += x

        host(design, drains={total: 1})
    program = iron.compile(design)
    for times in (500, 1, 77):
        assert program.run(n=times)["total"].tolist() == [[4 * times, 6 * times, 8 * times, 10 * times]]


def test_views_feed_a_core_that_must_share_its_channels():
    with Design("three views", device="npu1") as design:
        wholes, total = [ObjectFifo(name, (8, 8), I32) for name in "abc"], ObjectFifo("total", (4, 4), I32)
        a, b, c = (whole.forward(view=lambda v: v.tiles((4, 4)), shape=(4, 4)) for whole in wholes)

        @core
        def add():
            for _ in iron.range(8):
                with a.consume() as x, b.consume() as y, c.consume() as z, total.produce() as out:
                    out[:] = x + y - z

        host(design, dict.fromkeys(wholes, 2), {total: 8})
    check(design, lambda a, b, c: {"total": [tiles(block, (4, 4)) for block in a + b - c]})


@pytest.mark.parametrize("depth", [None, 2])
def test_gathering_what_depends_on_its_own_result_is_a_deadlock(depth):
    with Design("cycle") as design:
        small, ys = ObjectFifo("small", (4,), I32), ObjectFifo("ys", (4,), I32)
        back = small.forward(shape=(2, 4), depth=depth).forward(shape=(4,))

        @core
        def echo():
            for _ in iron.range(2):
                with small.produce() as x:
                    x[:] = 1
                with back.consume() as x, ys.produce() as y:  # here
                    y[:] = x

        host(design, drains={ys: 2})
    with refused("deadlock", "no depth cures this"):
        iron.compile(design)


@pytest.mark.parametrize(
    ("dtype", "link", "counts", "words"),
    [
        (np.int8, {"view": lambda v: v.T}, (1, 1), ["would split 4-byte words"]),
        (np.int8, {"view": lambda v: v[:, 1:5]}, (1, 1), ["would split 4-byte words", "multiples of 4"]),
        (I32, {"view": lambda v: v[30::-1]}, (1, 1), ["more than the 24 buffer descriptors", "walks forwards"]),
        (I32, {"view": lambda v: 3}, (1, 1), ["must return a view of the object"]),
        (I32, {"view": (8, 8)}, (1, 1), ["view must be a function"]),
        (I32, {"view": lambda v: v[:40]}, (1, 1), ["ends at 40", "size 32"]),
        (I32, {"shape": (3, 32, 8)}, (4, 1), ["gathers 768 elements", "256 would be left over"]),
    ],
)
def test_a_link_that_cannot_be_is_refused(dtype, link, counts, words):
    with pytest.raises(iron.DesignError) as caught:
        with Design("bad") as design:
            xs = ObjectFifo("xs", (32, 8), dtype)
            host(design, {xs: counts[0]}, {xs.forward(**link): counts[1]})
        iron.compile(design)
    assert [word for word in words if word not in str(caught.value)] == []
    assert caught.value.at.file == __file__


def test_a_launch_takes_whole_passes_over_a_constant():
    with Design("partial") as design:
        rows = ObjectFifo("table", (4, 4), I32, init=[1]).forward(shape=(4,))  # here
        host(design, drains={rows: 6})
    with refused("sends its contents as 4 objects", "a launch takes 6"):
        iron.compile(design)


def test_an_object_larger_than_three_memory_tiles_is_refused():
    with Design("huge") as design:
        xs = ObjectFifo("xs", (1024, 512), I32)
        host(design, {xs: 1}, {xs.forward(shape=(512,)): 1024})  # here
    with refused("2097152 memory-tile bytes of memory of 1572864"):
        iron.compile(design)


UNLIKE_DESCRIPTORS = ("five dimensions", "whole, thousands of times", "gathered", "three tiles, by columns")
CONFORMING = {
    **{case: lambda device, case=case: named(case, device) for case in UNLIKE_DESCRIPTORS},
    **{f"split {case}": lambda device, case=case: swapping(device, *SPLITS[case]) for case in ("columns", "in blocks")},
    "weights": product_with_weights,
    "constants": constants,
}


@needs_aiecc
@pytest.mark.parametrize("case", CONFORMING)
def test_aiecc_derives_the_same_binaries_and_takes_the_logical_form(case, tmp_path):
    program = iron.compile(CONFORMING[case](DEVICES[(len(case) + 1) % 2])[0])
    assert_conforms(program, tmp_path)
    assert derive(program.logical_mlir, tmp_path)[0]
