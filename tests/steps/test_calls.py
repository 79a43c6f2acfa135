"""`design.call` against NumPy: from the control code on the simulator, and from the image."""

import fake_driver
import numpy as np
import pytest
from object_files import function, object_file
from peer import derive, needs_aiecc
from step_designs import first_rows, mapping

import iron
from iron import Design, ObjectFifo, Parameter, core, library, runtime_sequence

I32 = np.int32
X = np.arange(64, dtype=I32).reshape(4, 16) - 20


def chain(device="npu1", layers=2):
    doubling, adding = mapping(lambda x: x * 2, device=device), mapping(lambda x: x + 3, device=device)
    with Design("chain", device=device) as design:
        x, y = design.input("x", X.shape, I32), design.output("y", X.shape, I32)
        for _ in range(layers):
            x = design.call(adding, x=design.call(doubling, x=x)["y"])["y"]
        design.call(doubling, x=x, y=y)
    return design


@pytest.mark.parametrize("backend", ["sim", "vliw"])
def test_steps_run_in_order_in_every_launch(generation, backend):
    with iron.compile(chain(generation.name)).load(backend) as session:
        for x in (X, X[::-1], X + 1):
            assert np.array_equal(session.run(x=x)["y"], ((x * 2 + 3) * 2 + 3) * 2)


def test_the_image_and_the_control_code_replay(generation):
    program = iron.compile(chain(generation.name))
    buffers = program.arguments.pack({"x": X})
    iron.sim.replay(program.xclbin, program.control_code, buffers)
    assert np.array_equal(program.arguments.views(buffers)["y"], X * 8 + 18)


@needs_aiecc
def test_what_aiecc_makes_of_the_mlir_gives_the_same_result(tmp_path):
    program = iron.compile(chain())
    code, configuration = derive(program.mlir, tmp_path)
    buffers = program.arguments.pack({"x": X})
    iron.sim.replay(configuration, code, buffers)
    assert np.array_equal(program.arguments.views(buffers)["y"], X * 8 + 18)


def test_temporaries_that_are_not_alive_together_share_memory():
    few, many = (iron.compile(chain(layers=layers)).arguments.sizes for layers in (2, 20))
    assert few == many


def test_equal_designs_are_compiled_once_wherever_they_were_built():
    with Design("layers", device="npu1") as design:
        x = design.input("x", X.shape, I32)
        for _ in range(3):
            x = design.call(mapping(lambda x: x * 2), x=x)["y"]
        design.call(mapping(lambda x: x * 3), x=x, y=design.output("y", X.shape, I32))
    program = iron.compile(design)
    assert "map: 3 steps" in program.report and "map#2: 1 steps" in program.report
    assert np.array_equal(program.run(x=X)["y"], X * 24)


def test_tensors_are_bound_to_strided_views():
    with Design("views", device="npu1") as design:
        x, y = design.input("x", (16, 8), I32), design.output("y", (8, 32), I32)
        design.call(mapping(lambda x: -x), x=x.T[2:6], y=y[::2, 8:24])
        design.call(mapping(lambda x: x + 1), x=x[0:2].reshape(16).broadcast_to((4, 16)), y=y[::-2, :16])
    x, expected = np.arange(128, dtype=I32).reshape(16, 8), np.zeros((8, 32), I32)
    expected[::2, 8:24], expected[::-2, :16] = -x.T[2:6], x[0:2].reshape(16) + 1
    assert np.array_equal(iron.compile(design).run(x=x)["y"], expected)


def test_parameters_take_numbers_and_expressions_or_pass_through():
    with Design("parameters", device="npu1") as design:
        x, y = design.input("x", (8, 16), I32), design.output("y", (2, 4, 16), I32)
        n = Parameter("n", np.int8, bounds=(-2, 5))
        design.call(first_rows(), x=x, y=y[0], rows=(n + 4) // 3 + 1, start=(n + 2) % 5, gain=n)
        part = design.call(first_rows(), x=x, rows=2, start=1)["y"]
        design.call(mapping(lambda x: x + 1), x=part, y=y[1])
    program, x = iron.compile(design), np.arange(128, dtype=I32).reshape(8, 16)
    for n in (5, -2, 1):
        rows, start, expected = (n + 4) // 3 + 1, (n + 2) % 5, np.zeros((2, 4, 16), I32)
        expected[0, :rows], expected[1, :2] = x[start : start + rows] * n, x[1:3] * 7
        expected[1] += 1
        assert np.array_equal(program.run(x=x, n=n, gain=7)["y"], expected)


def test_sequences_share_constants_and_scratch_and_a_new_position_is_only_patched():
    with Design("cache", device="npu1") as design:
        cache, ones = design.scratch("cache", (8, 4, 16), I32), design.constant("start", X)
        position = Parameter("position", I32, bounds=(1, 7))
        with runtime_sequence("prefill"):
            design.call(mapping(lambda x: x + 1), x=ones, y=cache[0])
        with runtime_sequence("decode"):
            new = design.call(mapping(lambda x: x * 2), x=cache[position - 1])["y"]
            design.call(mapping(lambda x: x + 1), x=new, y=cache[position])
            design.call(mapping(lambda x: x * 2), x=cache[position], y=design.output("y", X.shape, I32))
    program, state = iron.compile(design), X + 1
    assert program.sequence("prefill").run() == {}
    for position in range(1, 5):
        state = state * 2 + 1
        assert np.array_equal(program.sequence("decode").run(position=position)["y"], state * 2)
        program.session().inject_state_loss()
    assert program.sequence("decode").derive.cache_info().misses == 1


def test_a_step_gathers_by_a_part_of_the_models_input():
    with Design("look up", device="npu1") as look_up:
        table, ids = look_up.input("table", (10, 16), I32), look_up.input("ids", (4,), np.uint8)
        library.Stream.load(table[ids], (16,)).map(lambda x: x + 1).store(look_up.output("y", (4, 16), I32))
    table = np.arange(320, dtype=I32).reshape(10, 32)
    with Design("embedding", device="npu1") as design:
        ids, weights = design.input("ids", (3, 4), np.uint8), design.constant("table", table)
        rows = design.call(look_up, table=weights[:, 16:], ids=ids.reshape(-1)[3:11:2])["y"]
        design.call(mapping(lambda x: -x), x=rows, y=design.output("y", (4, 16), I32))
    ids = np.array([[9, 1, 2, 3], [4, 9, 6, 0], [8, 7, 0, 200]], np.uint8)
    assert np.array_equal(iron.compile(design).run(ids=ids)["y"], -(table[[3, 9, 0, 7], 16:] + 1))


def test_a_gathered_view_is_copied_once_for_all_the_steps_that_read_it():
    with Design("embedding", device="npu1") as design:
        rows, y = design.constant("table", X)[design.input("ids", (4,), I32)], design.output("y", (2, 4, 16), I32)
        design.call(mapping(lambda x: -x), x=rows, y=y[0])
        design.call(mapping(lambda x: x + 1), x=rows, y=y[1])
    program, ids = iron.compile(design), np.array([3, 3, 0, 2], I32)
    assert np.array_equal(program.run(ids=ids)["y"], [-X[ids], X[ids] + 1])
    assert [step.name for step in program.profile().steps] == ["copy", "map", "map#2"]


def test_padded_tensors_are_bound_in_the_shape_that_their_caller_sees():
    with Design("padded", device="npu1") as padded:
        x, y = padded.input("x", (3, 10), I32, pad_to=(4, 16)), padded.output("y", (3, 10), I32, pad_to=(32,))
        library.Stream.whole(x).map(lambda x: x[:, :8] + x.sum(dtype=I32)).store(y)
    with Design("model", device="npu1") as design:
        middle = design.call(padded, x=design.input("x", (3, 10), I32))["y"]
        design.call(padded, x=middle, y=design.output("y", (10, 3), I32).T)
    program, x = iron.compile(design), X[:3, :10]
    expected = x
    for _ in range(2):
        expected = (np.pad(expected, [(0, 1), (0, 0)])[:, :8] + expected.sum()).reshape(-1)[:30].reshape(3, 10)
    for _ in range(2):
        assert np.array_equal(program.run(x=x)["y"].T, expected)


def test_a_model_can_be_called_and_brings_its_constants():
    with Design("inner", device="npu1") as inner:
        y = inner.output("y", (2, 4, 16), I32)
        inner.call(chain(layers=1), x=inner.input("x", X.shape, I32), y=y[0])
        inner.call(mapping(lambda x: -x), x=inner.constant("c", X), y=y[1])
    with Design("outer", device="npu1") as design:
        first = design.call(inner, x=design.input("x", X.shape, I32))["y"]
        design.call(inner, x=first[1], y=design.output("y", (4, 2, 16), I32).transpose(1, 0, 2))
    y = iron.compile(design).run(x=X)["y"]
    assert np.array_equal(y[:, 0], -X * 4 + 6) and np.array_equal(y[:, 1], -X)


def test_a_designs_own_cores_take_turns_with_its_calls():
    with Design("mixed", device="npu1") as design:
        middle = design.scratch("middle", X.shape, I32)
        doubled = design.call(mapping(lambda x: x * 2), x=design.input("x", X.shape, I32))["y"]
        library.Stream.load(doubled, (16,)).map(lambda x: x - 5).store(middle)
        design.call(mapping(lambda x: x * 2), x=middle, y=design.output("y", X.shape, I32))
    assert np.array_equal(iron.compile(design).run(x=X)["y"], X * 4 - 10)


def test_parts_that_each_want_the_whole_array_take_it_in_turn():
    with Design("two maps", device="npu1_1col") as design:
        x, middle = design.input("x", (64, 16), I32), design.scratch("middle", (64, 16), I32)
        library.map_rows(lambda x: x * 3, [x], middle)
        library.map_rows(lambda x, row: x + row, [middle, x[0]], design.output("y", (64, 16), I32))
    x = np.arange(1024, dtype=I32).reshape(64, 16)
    assert np.array_equal(iron.compile(design).run(x=x)["y"], x * 3 + x[0])


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_a_step_ends_only_when_its_streams_are_empty(seed):
    """One core's output does not need its last inputs, and another has no input at all."""
    with Design("hasty", device="npu1") as hasty:
        xs, ys, zs = (ObjectFifo(name, (16,), I32) for name in ("xs", "ys", "zs"))

        @core
        def first_only():
            with xs.consume() as a, ys.produce() as b:
                b[:] = a
            for _ in iron.range(3):
                with xs.consume():
                    pass

        @core
        def sevens():
            with zs.produce() as c:
                c[:] = 7

        with runtime_sequence():
            y = hasty.output("y", (2, 16), I32)
            xs.fill(hasty.input("x", X.shape, I32))
            ys.drain(y[0])
            zs.drain(y[1])
    with Design("model", device="npu1") as design:
        x, y = design.input("x", X.shape, I32), design.output("y", (2, 2, 16), I32)
        design.call(hasty, x=x, y=y[0])
        design.call(hasty, x=design.call(mapping(lambda x: x + 1), x=x)["y"], y=y[1])
    with iron.compile(design).load(seed=seed) as session:
        for _ in range(2):
            assert np.array_equal(session.run(x=X)["y"], [[X[0], [7] * 16], [X[0] + 1, [7] * 16]])


def test_a_step_calls_cpp_that_has_moved_in_program_memory(tmp_path, generation):
    code = function(generation.architecture, "lda r2, [p0, #0]", "mov p6, p1", "jl @next", "st r0, [p6, #0]")
    helper = function(generation.architecture, "add r0, r2, #1")
    (tmp_path / "k.o").write_bytes(object_file(generation.architecture, {"step": code, "next": helper}))
    step = iron.ExternalKernel("step", tmp_path / "k.o", [iron.In((1,), I32), iron.Out((1,), I32)])

    def in_cpp(x):
        y = iron.local((1,), I32)
        step(x, y)
        return y

    parts = [mapping(each, (4, 1), generation.name, tile=(0, 2)) for each in (lambda x: x * 5, in_cpp)]
    with Design("with C++", device=generation.name) as design:
        x = design.call(parts[0], x=design.input("x", (4, 1), I32))["y"]
        design.call(parts[1], x=x, y=design.output("y", (4, 1), I32))
    assert np.array_equal(iron.compile(design).run(x=X[:, :1])["y"], X[:, :1] * 5 + 1)


def test_the_driver_launches_a_model_also_after_it_has_reloaded_the_array(tmp_path, monkeypatch):
    driver = fake_driver.Driver(tmp_path / "machine", monkeypatch)
    with iron.compile(chain("npu2")).load("npu") as session:
        for x in (X, X + 1, X + 2):
            assert np.array_equal(session.run(x=x)["y"], x * 8 + 18)
            if x[0, 0] % 2:
                driver.suspend()


def test_a_view_whose_bounds_are_not_certain_is_checked_at_each_launch():
    with Design("rows", device="npu1") as design:
        x, n = design.input("x", (4, 4, 16), I32), Parameter("n", I32, bounds=(0, 3))
        with runtime_sequence():
            design.call(mapping(lambda x: x + 1), x=x[n * n], y=design.output("y", X.shape, I32))
    program, x = iron.compile(design), np.stack([X, 2 * X, 3 * X, 4 * X])
    assert np.array_equal(program.run(x=x, n=1)["y"], 2 * X + 1)
    with pytest.raises(iron.LaunchError, match="axis 0 of 'x'"):
        program.run(x=x, n=2)


def test_a_hang_that_depends_on_data_names_its_step():
    with Design("filter", device="npu1") as positive:
        xs, ys = ObjectFifo("xs", (16,), I32), ObjectFifo("ys", (16,), I32)

        @core
        def keep():
            for _ in iron.range(4):
                with xs.consume() as a, iron.when(a[0] > 0), ys.produce() as b:
                    b[:] = a

        with runtime_sequence():
            xs.fill(positive.input("x", X.shape, I32))
            ys.drain(positive.output("y", (2, 16), I32))
    with Design("model", device="npu1") as design:
        x = design.call(mapping(lambda x: -x), x=design.input("x", X.shape, I32))["y"]
        design.call(positive, x=x, y=design.output("y", (2, 16), I32))
    with pytest.warns(iron.UncheckedWarning):
        program = iron.compile(design)
    for backend in ("sim", "vliw"):
        with pytest.raises(iron.Hang, match=r"(?s)drain of 'ys'.*step 1, 'filter'"):
            program.run(x=X + 10, backend=backend)
        assert np.array_equal(program.run(x=X, backend=backend)["y"], -X[:2])


def crowded(length):
    """Four cores use every stream to the host's row. Each takes the whole broadcast, and uses one object of it."""
    with Design("crowded", device="npu1_1col") as design:
        xs = ObjectFifo("xs", (length,), I32)
        parts = [ObjectFifo(f"y{n}", (1, length), I32) for n in range(4)]
        for n, part in enumerate(parts):

            @core
            def own_only():
                for turn in iron.range(64):
                    with xs.consume() as a, iron.when(turn % 4 == n), part.produce() as b:
                        b[0] = a + 1

        with runtime_sequence():
            xs.fill(design.input("x", (64, length), I32))
            ObjectFifo.join(parts).drain(design.output("y", (64, length), I32))
    with Design("model", device="npu1_1col") as model:
        x, negating = model.input("x", (64, length), I32), mapping(lambda x: -x, (64, length), "npu1_1col")
        x = model.call(negating, x=model.call(design, x=x)["y"])["y"]
        model.call(design, x=x, y=model.output("y", (64, length), I32))
    return model


@pytest.mark.parametrize(("length", "backend"), [(4, "sim"), (4, "vliw"), (128, "sim")])
def test_a_step_ends_only_when_cores_have_taken_the_inputs_that_no_output_depends_on(length, backend):
    program, x = iron.compile(crowded(length)), np.arange(64 * length, dtype=I32).reshape(64, length)
    assert "3 cores release a lock" in program.report
    assert "aie.mlir" not in program.files()
    with pytest.raises(iron.DesignError, match="'crowded' ends by polling"):
        _ = program.mlir
    session = program.load(backend, seed=1)
    for turn in range(3):
        assert np.array_equal(session.run(x=x + turn)["y"], -x - turn)
    assert program.profile().seconds > 0
