"""The gallery's whole models against float32: small and random here, and as published if IRON_PUBLISHED is set."""

import os
from pathlib import Path

import minilm
import numpy as np
import pytest
import resnet18
import smollm2
import smollm2_float32

import iron
from iron import bfloat16, library

GALLERY = Path(__file__).parents[2] / "programming_examples"
published = pytest.mark.skipif(not os.environ.get("IRON_PUBLISHED"), reason="IRON_PUBLISHED is not set")


def error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def random_weights(shapes):
    """Matrices that keep the size of their input, gains and variances near 1, and small biases and means."""
    rng, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        if len(shape) > 1:
            values = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        else:
            values = rng.normal(0 if name.endswith(("bias", "mean")) else 1, 0.1, shape)
        weights[name] = values.astype(np.float32)
    return weights


def small_llama(layers=2, width=128, hidden=192):
    shapes = {"embed_tokens": (96, width), "norm": (width,)}
    for layer in (f"layers.{n}" for n in range(layers)):
        shapes |= {f"{layer}.{name}_layernorm": (width,) for name in ("input", "post_attention")}
        shapes |= {f"{layer}.self_attn.{name}_proj": (width if name in "qo" else 64, width) for name in "qkvo"}
        shapes |= {f"{layer}.mlp.{name}_proj": (hidden, width) for name in ("gate", "up")}
        shapes[f"{layer}.mlp.down_proj"] = width, hidden
    return {name: array.astype(bfloat16) for name, array in random_weights(shapes).items()}


def as_rounded(model, bits):
    """The values that the design computes with, in float32."""
    exact = {name: array.astype(np.float32) for name, array in (model | {"lm_head": model["embed_tokens"]}).items()}
    for name in (name for name in exact if bits and name.endswith(("proj", "lm_head"))):
        integers, scales = library.quantize(exact[name], bits)
        exact[name] = integers * scales.astype(np.float32).repeat(32, 1)
    return exact


@pytest.mark.parametrize(("device", "bits"), [("npu1_1col", None), ("npu1_1col", 4)])
def test_prefill_hands_its_cache_to_decode(device, bits):
    model, ids = small_llama(), [5, 90, 17, 3, 44, 8, 61, 2]
    program, exact = (
        iron.compile(smollm2.smollm2(bits, 8, 64, device, smollm2.stored(model, bits))),
        as_rounded(model, bits),
    )
    logits = program.sequence("prefill").run(ids=np.array(ids, np.int32), length=5)["logits"]
    assert error(logits, smollm2_float32.logits(exact, ids[:5])) < 0.03
    for position in (5, 6):
        logits = program.sequence("decode").run(token=np.array([ids[position]], np.int32), position=position)["logits"]
        assert error(logits, smollm2_float32.logits(exact, ids[: position + 1])) < 0.03
    assert program.sequence("decode").derive.cache_info().misses == 1


def test_a_small_encoder_ignores_its_padding():
    shapes = {minilm.WORDS: (50, 64), minilm.PLACES: (16, 64), minilm.KINDS: (2, 64)}
    norms, matrices = ["embeddings"], {}
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        norms += [f"{layer}.attention.output", f"{layer}.output"]
        square = ("self.query", "self.key", "self.value", "output.dense")
        matrices |= {f"{layer}.attention.{name}": (64, 64) for name in square}
        matrices |= {f"{layer}.intermediate.dense": (128, 64), f"{layer}.output.dense": (64, 128)}
    shapes |= {f"{name}.LayerNorm.{each}": (64,) for name in norms for each in ("weight", "bias")}
    for name, shape in matrices.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    weights, ids = random_weights(shapes), np.arange(3, 50, 3, dtype=np.int32)
    got = iron.compile(minilm.minilm(16, "npu2_1col", weights)).run(ids=ids, length=11)["embedding"]
    assert error(got, minilm.reference(weights, ids[:11].tolist())) < 0.02


def test_a_narrow_resnet_in_int8():
    convolutions, channels = {"conv1": (32, 3, 7, 7)}, 32
    for block, stride in resnet18.BLOCKS:
        convolutions |= {f"{block}.conv{n}": (channels, channels, 3, 3) for n in (1, 2)}
        if stride > 1:
            convolutions[f"{block}.downsample.0"] = channels, channels, 1, 1
    shapes = {"fc.weight": (32, channels), "fc.bias": (32,)}
    for name, shape in convolutions.items():
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        shapes |= {f"{norm}.{each}": shape[:1] for each in ("weight", "bias", "running_mean", "running_var")}
        shapes[f"{name}.weight"] = shape
    weights, picture = random_weights(shapes), np.random.default_rng(1).integers(256, size=(64, 64, 3), dtype=np.uint8)
    got = iron.compile(resnet18.resnet18("npu2_1col", weights, [picture])).run(pixels=picture)
    assert error(got["scores"], resnet18.reference(weights, picture, {})) < 0.05
    assert got["best"] == got["scores"].argmax()


@published
@pytest.mark.parametrize("device", ["npu1", "npu2"])
def test_smollm2_in_bf16_answers_as_in_float32(device):
    model = smollm2.published()
    tokenizer, exact = smollm2.tokenizer(), as_rounded(model, None)
    session = iron.compile(smollm2.smollm2(None, 32, 64, device, smollm2.stored(model, None))).load()
    for question in ("What is the capital of France?", "Name three colours.", "Who wrote Hamlet?"):
        prompt = tokenizer.encode(smollm2.CHAT.format(question)).ids
        answer = smollm2.generate(session, prompt, 32, 10)
        assert answer == [smollm2_float32.logits(exact, prompt + answer[:n]).argmax() for n in range(len(answer))]


@published
def test_minilm_is_within_two_percent_of_float32():
    weights, ids = minilm.published(), np.array([101, 1996, 4937, 2003, 6680, 1012, 102, *[0] * 121], np.int32)
    got = iron.compile(minilm.minilm(weights=weights)).run(ids=ids, length=7)["embedding"]
    assert error(got, minilm.reference(weights, ids[:7].tolist())) < 0.02


def test_each_script_is_short_and_listed():
    for script in GALLERY.glob("models/*.py"):
        assert len(script.read_text().splitlines()) <= 150
        assert f"(models/{script.name})" in (GALLERY / "README.md").read_text()
