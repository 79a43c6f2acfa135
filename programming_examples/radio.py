"""A receiver in Q15: a mixer, a low-pass filter that keeps every eighth sample, and a 256-point FFT.

The oscillator's phase and the filter's memory stay on the array, so each launch carries on where the last one ended.
"""

import numpy as np
from numpy.typing import NDArray

import iron
from iron import Design, Parameter, Tile
from iron.library import Example, Stream
from iron.library.kernels import requantize

POINTS, DECIMATION, TAPS = 256, 8, 64
BLOCK = POINTS * DECIMATION
TURN = np.arange(256) * (2 * np.pi / 256)
COSINE, SINE = np.rint([32767 * np.cos(TURN), -32767 * np.sin(TURN)]).astype(np.int16)
RESPONSE = np.sinc((np.arange(TAPS) - (TAPS - 1) / 2) / DECIMATION) * np.hamming(TAPS)
LOW_PASS = np.rint(32767 * RESPONSE / RESPONSE.sum()).astype(np.int16)
Samples = Tile[np.int16]
"""Complex numbers. The first axis holds the real parts, then the imaginary ones."""


def radio(blocks: int = 16, device: str = "npu2") -> Design:
    with Design("radio", device=device) as design:
        tuning = Parameter("tuning", np.uint16)
        antenna = Stream.load(design.input("iq", (blocks * BLOCK, 2), np.int16), (BLOCK, 2))
        stream = antenna.map(lambda iq: mix(iq.T, tuning.read()), name="mix").map(decimate)
        for stage in range(POINTS.bit_length() - 1):
            stream = stream.map(lambda z: butterflies(z, 1 << stage), name=f"stage{stage}")
        stream.store(design.output("spectra", (blocks, 2, POINTS), np.int16))
    return design


def rotate(z: Samples, cosine: Samples, sine: Samples) -> Samples:
    real, imaginary = z.astype(np.int32)
    parts = real * cosine - imaginary * sine, real * sine + imaginary * cosine
    return iron.stack([requantize(part, 15, np.int16) for part in parts])


def mix(z: Samples, tuning: Tile[np.uint16, tuple[()]]) -> Samples:
    """Move the frequency `tuning`, in 65,536ths of the sample rate, to zero."""
    phase = iron.local((), np.uint16, persistent=True)
    angles = (phase + tuning * np.arange(BLOCK, dtype=np.uint16)) >> 8
    phase += tuning * BLOCK
    return rotate(z, iron.constant(COSINE)[angles], iron.constant(SINE)[angles])


def decimate(z: Samples) -> Samples:
    window = iron.local((2, TAPS + BLOCK), np.int16, persistent=True)
    window[:, :TAPS] = window[:, BLOCK:]
    window[:, TAPS:] = z
    sums, taps = iron.local((2, POINTS), np.int32), iron.constant(LOW_PASS)
    for t in iron.range(TAPS):
        sums += window[:, TAPS - t : TAPS - t + BLOCK : DECIMATION].astype(np.int32) * taps[t]
    return requantize(sums, 15, np.int16)


def butterflies(z: Samples, length: int) -> Samples:
    """Merge pairs of transforms of this length, in Stockham's order. Each stage halves, so that nothing overflows."""
    pairs, angles = z.reshape(2, length, 2, -1), slice(0, 128, 128 // length)
    even = pairs[:, :, 0].astype(np.int32)
    odd = rotate(pairs[:, :, 1], iron.constant(COSINE[angles, None]), iron.constant(SINE[angles, None]))
    halves = [requantize(even + odd, 1, np.int16), requantize(even - odd, 1, np.int16)]
    return iron.concatenate(halves, axis=1).reshape(z.shape)


def reference(iq: NDArray[np.int16], tuning: int) -> dict[str, NDArray[np.int16]]:
    def rounded(z: NDArray[np.complex128], bits: int) -> NDArray[np.complex128]:
        real, imaginary = np.floor(np.array([z.real, z.imag]) / 2**bits + 0.5).clip(-32768, 32767)
        return np.asarray(real + 1j * imaginary)

    oscillator = COSINE + 1j * SINE.astype(float)
    mixed = rounded(iq @ [1, 1j] * oscillator[np.arange(len(iq)) * tuning % 65536 >> 8], 15)
    z = rounded(np.convolve(mixed, LOW_PASS)[: len(iq) : DECIMATION], 15).reshape(-1, 1, POINTS)
    while (length := z.shape[1]) < POINTS:
        even, odd = np.split(z, 2, axis=2)
        odd = rounded(odd * oscillator[: 128 : 128 // length, None], 15)
        z = rounded(np.concatenate([even + odd, even - odd], axis=1), 1)
    return {"spectra": np.stack([z.real, z.imag], axis=1).reshape(-1, 2, POINTS).astype(np.int16)}


example = Example(radio, reference, size="blocks", given={"tuning": 12345})
if __name__ == "__main__":
    example.main()
