"""Other people's images, built by Peano or by Chess, judge the simulator: each must compute its known function."""

import numpy as np
import pytest
from containers import needs_binaries, real
from ml_dtypes import bfloat16

import iron
from iron.device.isa import instruction_set
from iron.device.registers import address_of, register_address
from iron.device.tiles import DEVICES, Coord
from iron.formats import image, txn
from iron.sim.vliw.core import call

pytestmark = needs_binaries


def read(pattern):
    (path,) = real(pattern)
    return path.read_bytes()


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "left", "right", "cores"),
    [
        ("gemv-288", (288, 288), (288,), 1),
        ("gemm-256-1col", (256, 256), (256, 256), 1),
        ("gemm-512-4col", (512, 512), (512, 512), 16),
    ],
)
def test_int16_products_on_npu1(name, left, right, cores, random):
    a, b = random.integers(-3000, 3000, left, np.int16), random.integers(-500, 500, right, np.int16)
    expected = (a.astype(float) @ b).astype(np.int32)
    c = np.zeros_like(expected)
    result = iron.sim.replay(read(f"{name}.xclbin"), read(f"{name}.insts.txt"), [a, b, c])
    np.testing.assert_array_equal(c, expected)
    assert len(result.cycles) == cores
    # A core makes at most 64 products of int16 in a cycle.
    assert all(cycles > c.size * left[1] / 64 / cores for cycles in result.cycles.values())


@pytest.mark.parametrize(("name", "count"), [("single-add", 2), ("fused-add-add", 3)])
def test_bfloat16_sums_on_npu1(name, count, random):
    terms = [random.uniform(1, 4, 4096).astype(bfloat16) for _ in range(count)]
    result = np.zeros(4096, bfloat16)
    iron.sim.replay(read(f"{name}.xclbin"), read(f"{name}.insts.bin"), [*terms, result])
    expected = terms[0]
    for term in terms[1:]:
        # The kernels leave the rounding mode as it starts, which is down.
        expected = ((expected.astype(np.float32) + term.astype(np.float32)).view(np.uint32) >> 16).astype(np.uint16)
        expected = expected.view(bfloat16)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("name", "function", "tolerance"),
    [("sub", np.subtract, 1e-6), ("mul", np.multiply, 0.025), ("square", np.square, 0.025), ("div", np.divide, 0.025)],
)
def test_element_wise_pdis_on_npu2(name, function, tolerance, random):
    inputs = [random.uniform(low, 2 * low, 32768).astype(np.float32) for low in (5, 1)][: function.nin]
    result = np.zeros(32768, np.float32)
    code = read(f"{name}_kernel_0_{name}_kernel_0_sequence.bin")
    assert len(iron.sim.replay(read(f"{name}_kernel_0.pdi"), code, [*inputs, result]).cycles) == 4
    np.testing.assert_allclose(result, function(*inputs), rtol=tolerance)


def test_a_full_elf_that_loads_an_empty_pdi_first(random):
    x, y = random.uniform(1, 2, 32768).astype(np.float32), np.zeros(32768, np.float32)
    iron.sim.replay(read("elementwise_arith/air_project/aie.elf"), None, [x, y])
    np.testing.assert_allclose(y, x * x, rtol=0.025)


@pytest.mark.parametrize(
    ("name", "added"),
    [("loadpdi", [2] * 512), ("reconfigure_loadpdi", [2] * 4 + [3] * 4 + [0] * 4 + [5] * 4 + [0] * 496)],
)
def test_full_elfs_that_load_their_own_configurations(name, added):
    data = np.arange(512, dtype=np.int32)
    iron.sim.replay(read(f"npu-xrt/{name}/aie.elf"), None, [data])
    np.testing.assert_array_equal(data, np.arange(512) + added)


def test_reciprocal(random):
    x, y = random.uniform(1, 10, 65536).astype(np.float32), np.zeros(65536, np.float32)
    iron.sim.replay(read("vector_reciprocal/build_peano/air.xclbin"), read("vector_reciprocal/*/air.insts.bin"), [x, y])
    np.testing.assert_allclose(y, 1 / x, rtol=1e-5)


def through_column_0(device, words, writes=()):
    """Control code that sends argument 0 into the first shim, and receives as many words into argument 1."""
    ops, shim = list(writes), Coord(0, 0)
    for argument, queue, token in ((0, "mm2s_queue", 0), (1, "s2mm_queue", 1 << 31)):
        descriptor = register_address(shim, "bd", argument)
        ops.append(txn.BlockWrite(descriptor, (words, 0, 0, 0, 0, 0, 0, 1 << 25)))
        ops.append(txn.AddressPatch(descriptor + 4, argument, 0))
        ops.append(txn.Write(register_address(shim, queue), token | argument))
    return txn.encode(DEVICES[device], [*ops, txn.Sync(0, 0, 0, 0)])


@pytest.mark.parametrize(("name", "added"), [("vector_scalar_add", 1), ("passthrough_kernel", 0)])
def test_images_that_come_without_control_code(name, added, random):
    x, y = random.integers(0, 1 << 30, 1024, np.int32), np.zeros(1024, np.int32)
    controller = txn.Write(register_address(Coord(0, 0), "s2mm_control"), 15 << 8)
    code = through_column_0("npu2_1col", 1024, [controller])
    iron.sim.replay(read(f"{name}/roundtrip_test/original.xclbin"), code, [x, y])
    np.testing.assert_array_equal(y, x + added)


def tiled(matrix, rows, columns):
    return matrix.reshape(-1, rows, matrix.shape[1] // columns, columns).swapaxes(1, 2).copy()


def test_the_int16_product_routine_of_npu2(random):
    ops = image.read(read("whole_array/roundtrip_test/original.xclbin")).configurations[0].ops
    a, b = random.integers(-30, 30, (2, 32, 32), np.int16)
    c = random.integers(-99, 99, (32, 32), np.int32)
    # Its loop loads ahead, past the end of its factors.
    memories = [np.pad(tiled(x, 4, width).reshape(-1), (0, 2048)) for x, width in ((a, 4), (b, 8), (c, 8))]
    code, modes = image.core_programs(ops)[Coord(0, 2)], {"crsat": 0, "crrnd": 0}
    assert call(instruction_set("aie2p"), code, memories, entry=0x940, stack=1024, registers=modes).issued == 566
    np.testing.assert_array_equal(memories[2][:1024], tiled(a @ b + c, 4, 8).reshape(-1))


def test_edge_detection_built_by_chess(random):
    """Four cores: grey levels, a 3x3 convolution of bytes, a threshold, and a weighted sum with the picture.

    Its own control code is in an older format. The filter reads its weights before it waits for a frame, so they
    count only from the second.
    """
    frames = random.integers(0, 256, (2, 720, 1280, 4), np.uint8)
    weights = np.array([[0, 1, 0], [2, -4, 1], [0, 1, -1]])
    parameters = [
        txn.BlockWrite(address_of(Coord(0, 3), 0xE00), tuple((weights.reshape(-1) << 12).astype(np.uint32).tolist())),
        txn.BlockWrite(address_of(Coord(0, 4), 0xE00), (40,)),
        txn.BlockWrite(address_of(Coord(0, 5), 0xCC00), (4096, 8192, 0)),
    ]
    results, code = np.zeros_like(frames), through_column_0("npu1_1col", frames.size // 4, parameters)
    iron.sim.replay(read("edge_detect_720p.xclbin"), code, [frames, results])
    colours = frames[1, ..., :3].astype(int)
    grey = (colours @ np.round(np.array([0.299, 0.587, 0.114]) * 32768).astype(int) + 16384) >> 15
    windows = np.lib.stride_tricks.sliding_window_view(grey, (3, 3)).copy()
    # As its source has it, the filter carries the wrong pixel from one vector of 32 into the next, from the third on.
    windows[:, 63::32, :, 0] = windows[:, 62::32, :, 0]
    edges = np.where(np.einsum("yxij,ij->yx", windows, weights) > 40, 255, 0)
    expected = (edges[..., None] * 4096 + colours[1:-1, 1:-1] * 8192) >> 14
    np.testing.assert_array_equal(results[1, 1:-1, 1:-1, :3], expected)
