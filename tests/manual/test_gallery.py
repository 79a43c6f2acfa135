"""Every script of the gallery keeps the convention, and agrees with its NumPy reference on both devices."""

import ctypes
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import camera_pipeline
import decode_attention
import external_kernel
import fft
import fir_filter
import kv_cache
import numpy as np
import pytest
import radio

import iron
from iron.cli.designs import find_function
from iron.library import Example

GALLERY = Path(__file__).parents[2] / "programming_examples"
SCRIPTS = sorted(GALLERY.glob("*.py"))
each_script = pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)


@each_script
@pytest.mark.filterwarnings("error::iron.UncheckedWarning")
def test_script_checks_itself_on_both_devices(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(":")[0] for line in lines[:2]] == ["npu1", "npu2"]


@each_script
def test_script_keeps_the_convention(script):
    example = Example.load(script)
    assert find_function(str(script)).__name__ == example.design.__name__
    assert f"({script.name})" in (GALLERY / "README.md").read_text()
    if example.size:
        sizes = [sum(t.nbytes for t in example.design(**example.scaled(times)).tensors.values()) for times in (1, 10)]
        assert sizes[1] > 1.5 * sizes[0]


def test_a_wrong_result_is_noticed():
    for name in ("scale", "feed_forward"):
        example = Example.load(GALLERY / f"{name}.py")
        arguments = example.arguments(example.design())
        outputs = example.reference(**arguments)
        example.compare(outputs, arguments)
        next(iter(outputs.values())).flat[-1] += 1
        with pytest.raises(AssertionError, match="Mismatched elements: 1 /"):
            example.compare(outputs, arguments)


def test_the_fft_is_numpys():
    x = np.random.default_rng(0).standard_normal((64, 2, fft.POINTS), np.float32)
    y = iron.compile(fft.fft()).run(x=x)["y"]
    np.testing.assert_allclose(y[:, 0] + 1j * y[:, 1], np.fft.fft(x[:, 0] + 1j * x[:, 1]), atol=1e-4)


def test_the_fir_filter_is_numpys_convolution():
    design = fir_filter.fir_filter()
    arguments = fir_filter.example.arguments(design)
    for x, y in zip(arguments["x"], iron.compile(design).run(**arguments)["y"], strict=True):
        exact = np.convolve(x / 32768, arguments["taps"])[: len(x)]
        np.testing.assert_allclose(y, exact.clip(-32768, 32767), rtol=0, atol=0.5)


def test_a_1080p_frame_is_estimated_at_under_2_ms_on_npu2():
    assert iron.compile(camera_pipeline.camera_pipeline()).profile().seconds < 2e-3


def test_the_radio_gives_numpys_spectrum_of_a_signal_that_spans_two_launches():
    tuning, time = 12345, np.arange(4 * radio.BLOCK)
    signal = 20_000 * np.exp(2j * np.pi * (tuning / 65536 + 10.3 / radio.BLOCK) * time)
    iq = np.stack([signal.real, signal.imag], axis=1).astype(np.int16)
    program = iron.compile(radio.radio(blocks=2))
    spectra = np.concatenate([program.run(iq=half, tuning=tuning)["spectra"] for half in np.split(iq, 2)])
    assert np.array_equal(spectra, radio.reference(iq, tuning)["spectra"])

    filtered = np.convolve(signal * np.exp(-2j * np.pi * tuning / 65536 * time), radio.LOW_PASS / 32768)
    expected = np.fft.fft(filtered[: len(time) : radio.DECIMATION].reshape(4, -1)) / radio.POINTS
    # The oscillator's table has 256 steps, so its phase lags by 1.2% of a radian on average.
    assert abs(spectra[:, 0] + 1j * spectra[:, 1] - expected).max() < 0.015 * abs(expected).max()


@pytest.mark.parametrize("device", ["npu1", "npu2"])
def test_decode_attention_ignores_what_lies_past_the_length(device):
    design = decode_attention.decode_attention(device=device)
    program, arguments = iron.compile(design), decode_attention.example.arguments(design)
    q, kv = (arguments[name].astype(np.float64) for name in ("q", "kv"))
    for length in (2048, 1001, 33, 32, 1):
        arguments["kv"][:, length:] = np.nan
        powers = np.exp(np.einsum("hd,htd->ht", q, kv[:, :length, 0]) / 8)
        expected = np.einsum("ht,htd->hd", powers / powers.sum(1, keepdims=True), kv[:, :length, 1])
        y = program.run(**arguments | {"length": length})["y"].astype(np.float64)
        assert np.linalg.norm(y - expected) < 0.005 * np.linalg.norm(expected)


@pytest.mark.parametrize("device", ["npu1", "npu2"])
def test_the_kv_cache_takes_any_offset_and_length_on_one_configuration(device):
    rng, array = np.random.default_rng(0), iron.compile(kv_cache.kv_cache(device)).load(seed=1)
    cache = np.zeros((2048, kv_cache.SIZE), np.int16)
    for position, length in [(0, 1), (2047, 2048), (1023, 1024), (1024, 1025), *rng.integers(1, 2048, (8, 2)).tolist()]:
        cache[position] = rng.integers(-32768, 32768, kv_cache.SIZE)
        total = array.run(row=cache[position], position=position, length=length)["total"]
        assert np.array_equal(total, cache[:length].sum(0))


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler on PATH")
def test_the_cpp_kernel_equals_its_twin_on_the_host(tmp_path):
    source, library = GALLERY / "kernels" / "saturating_add.cc", tmp_path / "kernel.so"
    subprocess.run(["c++", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    a, b, got, expected = np.random.default_rng(0).integers(-32768, 32768, (4, 1024), dtype=np.int16)
    ctypes.CDLL(library).saturating_add(a.ctypes, b.ctypes, got.ctypes, 1024)
    external_kernel.saturating_add(a, b, expected, 1024)
    assert np.array_equal(got, expected) and (got.min(), got.max()) == (-32768, 32767)
