"""All six layers of all-MiniLM-L6-v2 in bf16, from token ids to the embedding of a sentence, in one launch.

As a script it downloads the model by sentence-transformers (Apache-2.0), embeds sentences on the simulator, and
compares them with float32. That needs the extra "models".
"""

import argparse
import operator
from functools import cache
from importlib import import_module
from math import erf
from typing import Any

import numpy as np

import iron
from iron import Design, Parameter, Tensor, Tile, bfloat16, library
from iron.library import Stream, kernels

Array = np.typing.NDArray[Any]
Weights = dict[str, Array]
HEAD, EPS = 32, 1e-12
WORDS, PLACES, KINDS = (f"embeddings.{name}_embeddings.weight" for name in ("word", "position", "token_type"))
SENTENCES = ["A compiler turns plain loops into descriptors.", "Loops become DMA transfers.", "The cat is asleep."]


def minilm(tokens: int = 128, device: str = "npu2", weights: Weights | None = None) -> Design:
    """It takes `tokens` ids, of which the first `length` are the sentence."""
    weights, matmul = weights or published(), cache(library.matmul)
    width = weights[WORDS].shape[1]
    with Design("minilm", device=device) as design:
        # The steps are short, so they take turns on parts of the array, and each is set up while another runs.
        half, quarter = (design.narrower(max(1, design.columns // ways)) for ways in (2, 4))
        layer_norm = library.layer_norm(tokens, width, eps=EPS, device=quarter)
        attention = library.attention(tokens, width // HEAD, HEAD, variable_length=True, device=half)
        add = library.elementwise(operator.add, (tokens, width), dtype=bfloat16, inputs=("a", "b"), device=quarter)

        def constant(name: str, *parts: Array) -> Tensor:
            return design.constant(name, np.concatenate(parts, -1).astype(bfloat16))

        def dense(x: Tensor, *names: str, residual: Tensor | None = None, **options: Any) -> Tensor:
            """Several matrices that share their input are one product."""
            w = constant(f"{names[0]}.w", *(weights[f"{name}.weight"].T for name in names))
            bias = constant(f"{names[0]}.bias", *(weights[f"{name}.bias"] for name in names))
            options |= {"dtype": bfloat16, "out_dtype": bfloat16, "bias": bfloat16, "residual": residual is not None}
            product = matmul(tokens, *w.shape, device=half, **options)
            return design.call(product, a=x, b=w, bias=bias, residual=residual)["c"]

        def norm(x: Tensor, name: str) -> Tensor:
            gain, bias = (
                constant(f"{name}.{each}", weights[f"{name}.LayerNorm.{each}"]) for each in ("weight", "bias")
            )
            return design.call(layer_norm, x=x, gain=gain, bias=bias)["y"]

        ids, length = design.input("ids", (tokens,), np.int32), Parameter("length", np.int32, (1, tokens))
        places = constant("places", weights[PLACES][:tokens] + weights[KINDS][0])
        x = norm(design.call(add, a=constant("words", weights[WORDS])[ids], b=places)["y"], "embeddings")
        for layer in layers(weights):
            qkv = dense(x, *(f"{layer}.attention.self.{name}" for name in ("query", "key", "value")))
            q, k, v = qkv.reshape(tokens, 3, -1, HEAD).transpose(1, 0, 2, 3)
            mixed = design.call(attention, q=q, k=k, v=v)["y"].reshape(tokens, width)
            x = norm(dense(mixed, f"{layer}.attention.output.dense", residual=x), f"{layer}.attention.output")
            up = dense(x, f"{layer}.intermediate.dense", activation=gelu)
            x = norm(dense(up, f"{layer}.output.dense", residual=x), f"{layer}.output")
        states, means = Stream.load(x, (width,)), iron.ObjectFifo("means", (width,), np.float32)

        @iron.core
        def pool() -> None:
            total = iron.local((width,), np.float32)
            for token in iron.range(tokens):
                with states.consume() as state, iron.when(token < length):
                    total += state
            with means.produce() as mean:
                mean[:] = total * iron.rsqrt((total * total).sum())

        Stream(means, 1).store(design.output("embedding", (width,), np.float32))
    return design


def gelu(sums: Tile) -> Tile:
    return kernels.gelu(sums.astype(bfloat16))


def layers(weights: Weights) -> list[str]:
    return [f"encoder.layer.{n}" for n in range(sum(name.endswith("query.bias") for name in weights))]


def reference(weights: Weights, ids: list[int]) -> Array:
    """The embedding in float32, with the GELU that has erf."""

    def dense(x: Array, name: str) -> Array:
        return np.asarray(x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"])

    def norm(x: Array, name: str) -> Array:
        scaled = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + EPS)
        return np.asarray(scaled * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"])

    x = norm(weights[WORDS][ids] + weights[PLACES][: len(ids)] + weights[KINDS][0], "embeddings")
    for layer in layers(weights):
        parts = (dense(x, f"{layer}.attention.self.{name}") for name in ("query", "key", "value"))
        q, k, v = (part.reshape(len(x), -1, HEAD).swapaxes(0, 1) for part in parts)
        scores = q @ k.swapaxes(1, 2) * HEAD**-0.5
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = (powers / powers.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = norm(x + dense(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        up = dense(x, f"{layer}.intermediate.dense")
        up *= (1 + np.vectorize(erf, "f")(up / 2**0.5)) / 2
        x = norm(x + dense(up, f"{layer}.output.dense"), f"{layer}.output")
    return np.asarray(x.sum(0) / np.linalg.norm(x.sum(0)))


def download(name: str) -> str:
    return str(import_module("huggingface_hub").hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", name))


def published() -> Weights:
    return dict(import_module("safetensors.numpy").load_file(download("model.safetensors")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--device", default="npu2")
    options, weights = parser.parse_args(), published()
    tokenizer = import_module("tokenizers").Tokenizer.from_file(download("tokenizer.json")).compile()
    program = iron.compile(minilm(128, options.device, weights))
    for sentence in options.sentences:
        ids = np.trim_zeros(tokenizer.encode(sentence).ids)[:128]
        got = program.run(ids=np.pad(np.array(ids, np.int32), (0, 128 - len(ids))), length=len(ids))["embedding"]
        print(f"{sentence!r}: the embedding is {np.linalg.norm(got - reference(weights, ids)):.2%} from float32")
    print(program.profile())
