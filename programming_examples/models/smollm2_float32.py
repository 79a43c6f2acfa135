"""SmolLM2 in NumPy and float32, with no cache: what smollm2.py is checked against."""

from typing import Any

import numpy as np

Array = np.typing.NDArray[Any]
HEAD, EPS, THETA = 64, 1e-5, 100_000


def logits(model: dict[str, Array], ids: list[int]) -> Array:
    """After the last token. `model` has the published tensors, without "model." and ".weight" in their names."""

    def norm(x: Array, name: str) -> Array:
        return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + EPS) * model[name])

    def heads(x: Array, name: str) -> Array:
        return np.asarray(x @ model[name].T).reshape(len(x), -1, HEAD).swapaxes(0, 1)

    x = model["embed_tokens"][ids]
    turns = np.exp(1j * np.arange(len(ids))[:, None] * THETA ** (-np.arange(0, HEAD, 2) / HEAD)).astype(np.complex64)
    for layer in (f"layers.{n}" for n in range(sum(name.endswith("q_proj") for name in model))):
        normed = norm(x, f"{layer}.input_layernorm")
        q, k, v = (heads(normed, f"{layer}.self_attn.{each}_proj") for each in "qkv")
        q, k = ((each[..., : HEAD // 2] + 1j * each[..., HEAD // 2 :]) * turns for each in (q, k))
        k, v = (each.repeat(len(q) // len(each), 0) for each in (k, v))
        scores = np.where(np.tri(len(x)), (q @ k.conj().swapaxes(1, 2)).real * HEAD**-0.5, -np.inf)
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = (powers / powers.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = x + mixed @ model[f"{layer}.self_attn.o_proj"].T
        normed = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (normed @ model[f"{layer}.mlp.{each}_proj"].T for each in ("gate", "up"))
        x = x + (gate * (1 + np.tanh(gate / 2)) / 2 * up) @ model[f"{layer}.mlp.down_proj"].T
    return np.asarray(model.get("lm_head", model["embed_tokens"]) @ norm(x[-1], "norm"))
