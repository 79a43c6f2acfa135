"""Damaging files, and holding whatever reads them to limits on time and memory."""

import struct
import time
import tracemalloc
from contextlib import contextmanager


def damage(data, rng):
    """Changes that get past a reader's first checks more often than noise would."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(len(data)) if rng.random() < 0.7 else rng.choice([1, -1]) * rng.randrange(64) % len(data)
        match rng.randrange(6):
            case 0 | 1:
                data[at] = rng.randrange(256)
            case 2 | 3:
                word = rng.choice([0, 1, 255, 0xFF0105, 2**31, 2**32 - 1, len(data), rng.getrandbits(32)])
                data[at & ~3 : (at & ~3) + 4] = struct.pack("<I", word)
            case 4:
                start = rng.randrange(len(data)) & ~3
                data[at & ~3 : (at & ~3) + 32] = data[start : start + 32]
            case 5:
                del data[at + 1 :]
    return bytes(data)


@contextmanager
def within(nbytes, seconds):
    """Of memory that Python and NumPy allocate, and of CPU time."""
    tracemalloc.start()
    start = time.process_time()
    try:
        yield
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < nbytes and time.process_time() - start < seconds
