"""The encoder layer of the gallery with published weights. These tests need the extra "models", and download."""

import numpy as np
import pytest

for extra in ("huggingface_hub", "safetensors", "tokenizers"):
    pytest.importorskip(extra)

import minilm_layer  # noqa: E402


@pytest.mark.parametrize("device", ["npu1", "npu2"])
def test_every_layer_is_within_one_percent_of_float32(device):
    errors = minilm_layer.check_published(device)
    assert len(errors) == 6 and max(errors) < 0.01


def test_the_float32_reference_is_the_published_model():
    """Six layers of the reference against the ONNX export by Xenova, which has the GELU with erf."""
    from huggingface_hub import hf_hub_download

    session = pytest.importorskip("onnxruntime").InferenceSession
    ids = np.array([minilm_layer.token_ids(minilm_layer.SENTENCE)])
    inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}
    expected = session(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).run(None, inputs)[0][0]
    x, layers = minilm_layer.published(ids[0].tolist())
    for layer in layers:
        x = minilm_layer.reference(np.count_nonzero(ids), x=x, **layer)["y"]
    assert np.linalg.norm(x - expected) < 0.002 * np.linalg.norm(expected)
