"""A 1080p RGB frame becomes a blurred 720p grey one and its histogram. Each column of cores takes a band of rows."""

import numpy as np
from numpy.typing import NDArray

import iron
from iron import Design, ObjectFifo, Tile, core
from iron.library import Example, Stream
from iron.library.kernels import requantize

LUMA, GAUSSIAN, MARGIN = (77, 150, 29), (1, 4, 6, 4, 1), 2
Row = Tile[np.uint8, tuple[int]]
Rows = Stream[np.uint8, tuple[int]]
Counts = Stream[np.int32, tuple[int]]


def camera_pipeline(height: int = 1080, width: int = 1920, device: str = "npu2") -> Design:
    with Design("camera_pipeline", device=device) as design:
        if height % (3 * design.columns):
            raise design.error(f"{height} rows do not make {design.columns} equal bands with a multiple of 3 rows each")
        frame = design.input("frame", (height, width, 3), np.uint8)
        small = design.output("small", (height * 2 // 3, width * 2 // 3), np.uint8)
        band, counts = height // design.columns, list[Counts]()
        for top, destination in zip(range(0, height, band), small.reshape(design.columns, -1), strict=True):
            with_margins = np.arange(top - MARGIN, top + band + MARGIN).clip(0, height - 1)
            greys = Stream.load([frame[row] for row in with_margins], (width, 3)).map(to_grey)
            resized = resize(blur(greys))
            resized.store(destination)
            counts = [histogram(resized, counts)]
        counts[0].store(design.output("histogram", (256,), np.int32))
    return design


def weighted(rows: list[Row], weights: tuple[int, ...]) -> Row:
    """The rounded average of the rows. The weights add up to a power of two."""
    first, *others = (row.astype(np.int32) * weight for row, weight in zip(rows, weights, strict=True))
    return requantize(sum(others, first), sum(weights).bit_length() - 1, np.uint8)


def to_grey(rgb: Tile[np.uint8, tuple[int, int]]) -> Row:
    return weighted([rgb[:, colour] for colour in range(3)], LUMA)


def blur(rows: Rows) -> Rows:
    blurred = Stream(ObjectFifo("blurred", rows.shape, np.uint8), rows.count - 2 * MARGIN)

    @core(name="blur")
    def slide() -> None:
        for _ in iron.range(blurred.count):
            padded = iron.pad(weighted(rows.fifo.acquire(len(GAUSSIAN)), GAUSSIAN), MARGIN, "edge")
            rows.fifo.release(1)
            with blurred.fifo.produce() as y:
                y[:] = weighted([padded[k : k + len(y)] for k in range(len(GAUSSIAN))], GAUSSIAN)
        rows.fifo.release(2 * MARGIN)

    return blurred


def resize(rows: Rows) -> Rows:
    """Bilinear: three rows become two, and so do three pixels of a row."""
    resized = Stream(ObjectFifo("resized", (rows.shape[0] * 2 // 3,), np.uint8), rows.count * 2 // 3)

    @core(name="resize")
    def shrink() -> None:
        for _ in iron.range(rows.count // 3):
            above, middle, below = rows.fifo.acquire(3)
            for nearest in (above, below):
                row = weighted([nearest, middle], (3, 1))
                with resized.fifo.produce() as y:
                    y[0::2] = weighted([row[0::3], row[1::3]], (3, 1))
                    y[1::2] = weighted([row[2::3], row[1::3]], (3, 1))
            rows.fifo.release(3)

    return resized


def histogram(rows: Rows, earlier: list[Counts]) -> Counts:
    """How often each level occurs in these rows, added to the counts of earlier bands."""
    totals = ObjectFifo("counts", (256,), np.int32)

    @core(name="histogram")
    def count() -> None:
        with totals.produce() as counts:
            counts[:] = 0
            for _ in iron.range(rows.count):
                with rows.consume() as row:
                    for i in iron.range(len(row)):
                        counts[row[i]] += 1
            for stream in earlier:
                with stream.consume() as more:
                    counts += more

    return Stream(totals, 1)


def reference(frame: NDArray[np.uint8]) -> dict[str, NDArray[np.integer]]:
    def average(planes: list[NDArray[np.integer]], weights: tuple[int, ...]) -> NDArray[np.int32]:
        total = sum(plane.astype(np.int32) * weight for plane, weight in zip(planes, weights, strict=True))
        return np.asarray((total + sum(weights) // 2) // sum(weights))

    picture = average([frame[..., colour] for colour in range(3)], LUMA)
    for _ in ("down", "across"):
        padded = np.pad(picture, ((MARGIN, MARGIN), (0, 0)), "edge")
        picture = average([padded[k : k + len(picture)] for k in range(len(GAUSSIAN))], GAUSSIAN).T
    for _ in ("down", "across"):
        halves = [average([picture[nearest::3], picture[1::3]], (3, 1)) for nearest in (0, 2)]
        picture = np.stack(halves, axis=1).reshape(-1, picture.shape[1]).T
    return {"small": picture.astype(np.uint8), "histogram": np.bincount(picture.ravel(), minlength=256)}


example = Example(camera_pipeline, reference, size="height")
if __name__ == "__main__":
    example.main()
