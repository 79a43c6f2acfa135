"""ResNet-18 in int8, from pixels to a class in one launch.

As a script it downloads timm/resnet18.a1_in1k (Apache-2.0), calibrates on the pictures that it is given, classifies
them on the simulator, and compares the scores with float32. That needs the extra "models".
"""

import argparse
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import iron
from iron import Design, Tensor, Tile, bfloat16, library

Array = np.typing.NDArray[Any]
Weights = dict[str, Array]
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]) * 255, np.array([0.229, 0.224, 0.225]) * 255
PIXEL_GAIN = 53 / 64  # It brings pixels, less their mean, into int8.
BLOCKS = [(f"layer{stage}.{block}", 2 if stage > 1 and not block else 1) for stage in (1, 2, 3, 4) for block in (0, 1)]


def rescale(sums: Tile, multiplier: Tile, residual: Tile | int = 0, lowest: int = 0) -> Tile:
    """`sums * multiplier / 2**18 + residual`, with a product of 16 bits by 16. From 0 up, it is also the ReLU."""
    product = library.kernels.requantize(sums, 5, np.int16).astype(np.int32) * multiplier.astype(np.int32)
    return iron.clip(iron.round_shift(product, 13) + residual, lowest, 127).astype(np.int8)


def resnet18(device: str = "npu2", weights: Weights | None = None, pictures: Sequence[Array] = ()) -> Design:
    """The `pictures` set the size, and the range of each layer. Without any, that is measured on noise."""
    weights, peaks = weights or published(), dict[str, float]()
    pictures = pictures or [np.random.default_rng(0).integers(256, size=(224, 224, 3))]
    for picture in pictures:
        reference(weights, picture, peaks)
    side, conv2d = len(pictures[0]), cache(library.conv2d)
    with Design("resnet18", device=device) as design:
        # On few columns each, most programs stay on their cores and most switches are hidden. npu1 has slower cores.
        narrow, repeated = design.narrower(2), design.narrower(4 if device == "npu1" else 2)

        def conv(name: str, x: Tensor, units: tuple[Any, float], stride: int, skip: Tensor | None = None) -> Tensor:
            """`units` are what 1 stands for in `x` and in the result."""
            w, bias = folded(weights, name)
            w, bias = w * np.reshape(units[0], (-1, 1)) / units[1], bias / units[1]
            multiplier = np.ceil(abs(w).max((0, 1, 2)) / 127 * 2**18).clip(64, 32767)
            options: dict[str, Any] = {"dtype": np.int8, "out_dtype": np.int8, "bias": np.int32, "scale": np.int16}
            options |= {
                "activation": rescale if len(w) > 1 else partial(rescale, lowest=-128),
                "residual": skip is not None,
            }
            options["device"] = design.narrower(1) if len(w) == 1 else repeated if stride == 1 else narrow
            layer = conv2d(*x.shape, len(bias), len(w), stride=stride, padding=len(w) // 2, **options)
            return design.call(
                layer,
                x=x,
                w=design.constant(f"{name}.w", np.rint(w * 2**18 / multiplier).clip(-127, 127).astype(np.int8)),
                bias=design.constant(f"{name}.bias", np.rint(bias * 2**18 / multiplier).astype(np.int32)),
                scale=design.constant(f"{name}.scale", multiplier.astype(np.int16)),
                residual=skip,
            )["y"]

        def centre(row: Tile, means: Tile) -> Tile:
            return library.kernels.requantize((row.astype(np.int16) - means) * 53, 6, np.int8)

        pixels = design.input("pixels", (side, side, 3), np.uint8)
        centred = design.scratch("centred", pixels.shape, np.int8)
        means = design.constant("means", np.tile(np.rint(MEAN), side).astype(np.int16))
        library.Stream.load(pixels, (4, 3 * side)).map(centre, library.Stream.whole(means)).store(centred)
        unit = peaks["layer1"] / 127
        x = conv("conv1", centred, (1 / PIXEL_GAIN / DEVIATION, unit), 2)
        pool = library.max_pool2d(len(x), len(x), x.shape[2], 3, dtype=np.int8, stride=2, padding=1, device=narrow)
        x = design.call(pool, x=x)["y"]
        for block, stride in BLOCKS:
            # All that a stage adds up has one unit, and a first convolution adds zeros. So both share one design.
            inner, outer = peaks[block] / 127, peaks[block[:6]] / 127
            zeros = design.constant(f"{block}.zeros", np.zeros(x.shape, np.int8)) if stride == 1 else None
            skip = conv(f"{block}.downsample.0", x, (unit, outer), stride) if stride > 1 else x
            x = conv(f"{block}.conv1", x, (unit, inner), stride, zeros)
            x, unit = conv(f"{block}.conv2", x, (inner, outer), 1, skip), outer
        side, _, channels = x.shape
        pool = library.average_pool2d(side, side, channels, side, dtype=np.int8, out_dtype=bfloat16, device=narrow)
        (classes,), spare = weights["fc.bias"].shape, -len(weights["fc.bias"]) % 32
        fc = np.pad(weights["fc.weight"] * unit, [(0, spare), (0, 0)])
        scores = design.output("scores", (classes,), np.float32, pad_to=(len(fc),))
        design.call(
            library.matvec(*fc.shape, dtype=bfloat16, out_dtype=np.float32, bias=np.float32, bits=8, device=device),
            a=design.constant("fc.w", library.pack_weights(*library.quantize(fc, 8), 8)),
            x=design.call(pool, x=x)["y"].reshape(-1),
            bias=design.constant("fc.bias", np.pad(weights["fc.bias"], (0, spare))),
            y=scores,
        )
        best = library.Stream.whole(scores[:classes]).map(lambda x: x.argmax().astype(np.int32).reshape(1))
        best.store(design.output("best", (1,), np.int32))
    return design


def folded(weights: Weights, conv: str) -> tuple[Array, Array]:
    """A convolution's weights (height, width, channels, out), and its bias, with the batch norm that follows it."""
    norm = conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
    gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
    return weights[f"{conv}.weight"].transpose(2, 3, 1, 0) * gain, bias


def reference(weights: Weights, picture: Array, peaks: dict[str, float]) -> Array:
    """The scores in float32. It raises `peaks` to the largest values that it sees."""

    def windows(x: Array, size: int, stride: int) -> Array:
        padded = np.pad(x, [(size // 2, size // 2)] * 2 + [(0, 0)])
        return sliding_window_view(padded, (size, size), (0, 1))[::stride, ::stride]

    def conv(name: str, x: Array, stride: int, group: str, skip: Array | int = 0) -> Array:
        w, bias = folded(weights, name)
        y = np.tensordot(windows(x, len(w), stride), w, ((3, 4, 2), (0, 1, 2))) + bias + skip
        y = y.clip(0) if len(w) > 1 else y
        peaks[group] = max(peaks.get(group, 0), float(abs(y).max()))
        return np.asarray(y)

    x = windows(conv("conv1", ((picture - MEAN) / DEVIATION).astype(np.float32), 2, "layer1"), 3, 2).max((3, 4))
    for block, stride in BLOCKS:
        skip = conv(f"{block}.downsample.0", x, stride, block[:6]) if stride > 1 else x
        x = conv(f"{block}.conv2", conv(f"{block}.conv1", x, stride, block), 1, block[:6], skip)
    return np.asarray(weights["fc.weight"] @ x.mean((0, 1)) + weights["fc.bias"])


def published() -> Weights:
    path = import_module("huggingface_hub").hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    return dict(import_module("safetensors.numpy").load_file(path))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--device", default="npu2")
    options, weights = parser.parse_args(), published()
    images = [import_module("PIL.Image").open(path).convert("RGB") for path in options.pictures]
    pictures = [np.asarray(import_module("PIL.ImageOps").fit(image, (224, 224))) for image in images]
    program = iron.compile(resnet18(options.device, weights, pictures))
    for path, picture in zip(options.pictures, pictures, strict=True):
        got, exact = program.run(pixels=picture), reference(weights, picture, {})
        error = np.linalg.norm(got["scores"] - exact) / np.linalg.norm(exact)
        print(f"{path}: class {got['best'][0]}; in float32 {exact.argmax()}, with scores that differ by {error:.1%}")
    print(program.profile())
