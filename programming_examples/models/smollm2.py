"""SmolLM2-135M-Instruct as one design with two launches, prefill and decode, which share the weights and the cache.

As a script it downloads the model by HuggingFaceTB (Apache-2.0), answers prompts on the simulator, and compares the
text with float32. That needs the extra "models".
"""

import argparse
from functools import cache
from importlib import import_module
from typing import Any, Literal

import numpy as np
from smollm2_float32 import EPS, HEAD, THETA, Array, logits

import iron
from iron import Design, Parameter, Tensor, Tile, bfloat16, library, runtime_sequence

Weights = dict[str, Array]
Bits = Literal[4, 8] | None
CHAT, END = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n", 2


def kept(x: Tile) -> Tile:
    return iron.local(x.shape, bfloat16, x.astype(bfloat16))


def turn(sums: Tile, table: Tile) -> Tile:
    """RoPE on adjacent pairs, whose cosines and sines come as a residual. Parts are kept, to be shuffled only once."""
    u, v, cos, sin = (kept(x[..., n::2]).astype(np.float32) for x in (sums.astype(bfloat16), table) for n in (0, 1))
    return iron.stack([kept(u * cos - v * sin), kept(v * cos + u * sin)], -1).reshape(sums.shape)


def smollm2(
    bits: Bits = None, tokens: int = 512, context: int = 1024, device: str = "npu2", weights: Weights | None = None
) -> Design:
    """`weights` are as `stored` gives them. Prefill takes `length` of `tokens` ids, and decode one at `position`."""
    weights, built = weights or stored(published(), bits), cache(lambda f, *args, **options: f(*args, **options))
    (vocabulary, width), layers = weights["embedding"].shape, sum(name.endswith(".qkv") for name in weights)
    rows = {name: len(array) * (32 if bits else 1) for name, array in weights.items()}
    heads, kv_heads = width // HEAD, (rows["0.qkv"] - width) // HEAD // 2
    angles = np.zeros((context, heads + 2 * kv_heads, HEAD // 2))
    angles[:, :-kv_heads] = np.arange(context)[:, None, None] * THETA ** (-np.arange(0, HEAD, 2) / HEAD)
    with Design("smollm2", device=device) as design:
        w = {name: design.constant(name, array) for name, array in weights.items()}
        turns = design.constant("turns", np.stack([np.cos(angles), np.sin(angles)], -1).astype(bfloat16))
        qkv = design.scratch("qkv", (layers, context, heads + 2 * kv_heads, HEAD), bfloat16)
        scores = design.output("logits", (vocabulary,), np.float32)
        # Prefill's steps take turns on parts of the array, so that fewer of their programs share a core.
        for_products, for_attention, for_norms = map(design.narrower, (6, min(3, (design.columns + 1) // 2), 1))
        length, position = Parameter("length", np.int32, (1, tokens)), Parameter("position", np.int32, (0, context - 1))

        def product(name: str, x: Tensor, add: Tensor | None = None, y: Tensor | None = None, **options: Any) -> Tensor:
            """A matrix times a vector or many rows, after the RMS norm if the matrix has one."""
            matrix, gain, n, k = w[name], w.get(f"{name}.gain"), rows[name], x.shape[-1]
            packing = {"bits": bits, "group": k // matrix.shape[1]} if bits else {}
            eps = None if gain is None else EPS
            options |= {"out_dtype": bfloat16 if y is None else y.dtype, "residual": add is not None}
            options["device"] = device if x.ndim == 1 else for_products
            if x.ndim == 1:
                matvec = built(library.matvec, n, k, dtype=bfloat16, norm_eps=eps, **packing, **options)
                return design.call(matvec, a=matrix, x=x, gain=gain, residual=add, y=y)["y"]
            if gain is not None:
                x = design.call(built(library.rms_norm, len(x), k, eps=EPS, device=for_norms), x=x, gain=gain)["y"]
            if bits:
                matrix = design.call(built(library.unpack_weights, n, k, device=device, **packing), a=matrix)["y"]
            matmul = built(library.matmul, len(x), k, n, dtype=bfloat16, transposed_b=not bits, **options)
            return design.call(matmul, a=x, b=matrix, residual=add, c=y)["c"]

        def forward(x: Tensor, at: Any, attention: Design, seen: int, **parameters: Any) -> Tensor:
            """The tokens go into the cache `at` some positions, and attend to the first `seen`."""
            shape = (*x.shape[:-1], -1)
            for layer in range(layers):
                new, k, v = qkv[layer, at], qkv[layer, :seen, heads:-kv_heads], qkv[layer, :seen, -kv_heads:]
                product(f"{layer}.qkv", x, turns[at].reshape(shape), new.reshape(shape), activation=turn)
                mixed = design.call(attention, q=new[..., :heads, :], k=k, v=v, **parameters)["y"]
                x = product(f"{layer}.out", mixed.reshape(shape), x)
                x = product(f"{layer}.down", product(f"{layer}.gate_up", x, gated=True), x)
            return x

        with runtime_sequence("decode"):
            x = w["embedding"][design.input("token", (1,), np.int32)][0]
            one = library.decode_attention(context, heads, HEAD, kv_heads=kv_heads, variable_blocks=True, device=device)
            x = forward(x, position, one, context, length=position + 1, blocks=position // 64 + 1)
            product("head", x, y=scores)
        with runtime_sequence("prefill"):
            many = library.attention(tokens, heads, HEAD, kv_heads=kv_heads, causal=True, device=for_attention)
            x = forward(w["embedding"][design.input("ids", (tokens,), np.int32)], slice(tokens), many, tokens)
            product("head", x[length - 1], y=scores)
    return design


def stored(model: Weights, bits: Bits, group: int = 32) -> Weights:
    """The published tensors as the design takes them: matrices that share an input are one, with their rows paired."""
    matrices, weights = (
        {"head": model["embed_tokens"]},
        {"embedding": model["embed_tokens"], "head.gain": model["norm"]},
    )
    for n in range(sum(name.endswith("q_proj") for name in model)):
        q, k, v, out = (model[f"layers.{n}.self_attn.{name}_proj"] for name in "qkvo")
        gate, up, down = (model[f"layers.{n}.mlp.{name}_proj"] for name in ("gate", "up", "down"))
        paired = np.concatenate([q, k]).reshape(-1, 2, HEAD // 2, len(q)).swapaxes(1, 2).reshape(-1, len(q))
        matrices |= {f"{n}.qkv": np.concatenate([paired, v]), f"{n}.out": out, f"{n}.down": down}
        matrices[f"{n}.gate_up"] = np.stack([gate, up], 1).reshape(-1, len(q))
        weights[f"{n}.qkv.gain"] = model[f"layers.{n}.input_layernorm"]
        weights[f"{n}.gate_up.gain"] = model[f"layers.{n}.post_attention_layernorm"]
    for name, matrix in matrices.items():
        weights[name] = library.pack_weights(*library.quantize(matrix, bits, group), bits) if bits else matrix
    return weights


def generate(session: iron.Session, prompt: list[int], tokens: int, most: int) -> list[int]:
    """Greedily, with one prefill and then a decode for each further token."""
    ids = np.pad(np.array(prompt, np.int32), (0, tokens - len(prompt)))
    text = [*prompt, int(session.launch("prefill", {"ids": ids, "length": len(prompt)})["logits"].argmax())]
    while len(text) < len(prompt) + most and text[-1] != END:
        last = {"token": np.array(text[-1:], np.int32), "position": len(text) - 1}
        text.append(int(session.launch("decode", last)["logits"].argmax()))
    return text[len(prompt) :]


def download(name: str) -> str:
    return str(import_module("huggingface_hub").hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name))


def tokenizer() -> Any:
    return import_module("tokenizers").Tokenizer.from_file(download("tokenizer.json")).compile()


def published() -> Weights:
    tensors = import_module("safetensors.numpy").load_file(download("model.safetensors"))
    return {name.removeprefix("model.").removesuffix(".weight"): array for name, array in tensors.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=["What is the capital of France?"])
    parser.add_argument("--device", default="npu2")
    parser.add_argument("--bits", type=int, choices=(4, 8))
    options, model, words = parser.parse_args(), published(), tokenizer()
    session = iron.compile(smollm2(options.bits, 64, 128, options.device, stored(model, options.bits))).load()
    exact = {name: array.astype(np.float32) for name, array in model.items()}
    for question in options.prompts:
        prompt = words.encode(CHAT.format(question)).ids
        answer = generate(session, prompt, 64, 12)
        same = sum(logits(exact, prompt + answer[:n]).argmax() == token for n, token in enumerate(answer))
        print(f"{words.decode(answer)!r}: float32 picks the same for {same} of these {len(answer)} tokens")
