"""Searching a space of designs."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import iron
from benchmarks.timing_effects import pipeline
from iron.cli import main

SCALE = str(Path(__file__).parents[2] / "programming_examples" / "scale.py")
SPACE = {"size": [64, 1024, 32768], "depth": [1, 2]}


def fixed_work(size, depth):
    return pipeline((1 << 20) // size, size, depth, passes=3)


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


def check(tuning):
    fitting = [{"size": size, "depth": depth} for size in (64, 1024) for depth in (1, 2)]
    times = sorted((iron.compile(fixed_work(**point)).profile().seconds, *point.values()) for point in fitting)
    assert [(trial.seconds, *trial.arguments.values()) for trial in tuning.ranked] == times
    assert tuning.best.arguments == {"size": 1024, "depth": 2}
    assert [each.arguments["size"] for each in tuning.skipped] == [32768, 32768]
    assert "bytes of memory" in tuning.skipped[0].reason


def test_points_that_fit_are_ranked_and_the_rest_explained(threads, capsys):
    tuning = iron.tune(fixed_work, SPACE, executor=threads, progress=True)
    check(tuning)
    assert "/6" in capsys.readouterr().err
    assert all(words in str(tuning) for words in ("4 of 6 points fit", "estimate", "2 like size=32768, depth=1: core"))


def test_local_processes_take_a_closure():
    def nested(size, depth):
        return pipeline((1 << 20) // size, size, depth, passes=passes)

    passes = 3
    check(iron.tune(nested, SPACE))


def test_a_dask_cluster_gives_the_same_ranking(capsys):
    distributed = pytest.importorskip("distributed", reason="Dask is not installed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **loopback) as cluster:
        with distributed.Client(cluster) as client:
            check(
                iron.tune(
                    lambda size, depth: pipeline(2**20 // size, size, depth, 3), SPACE, executor=client.get_executor()
                )
            )
        assert main(["tune", SCALE, "-Dn=65536", "-S", "tile=16,1024", "--dask", cluster.scheduler_address]) == 0
    assert "Best: -D tile=1024" in capsys.readouterr().out


def test_more_columns_win_where_arithmetic_is_the_limit(threads):
    matmul = partial(iron.library.matmul, 512, 512, 512, dtype=np.int16, out_dtype=np.int32, tile=(64, 64, 32))
    tuning = iron.tune(matmul, [{"device": name} for name in ("npu1_1col", "npu1", "npu1_2col")], executor=threads)
    assert [trial.cores for trial in tuning.ranked] == [16, 8, 4]


def test_a_function_may_compile_and_may_refuse(threads):
    def build(optimize, objects):
        if objects % 2:
            raise ValueError("odd")
        return iron.compile(pipeline(objects), optimize=optimize)

    tuning = iron.tune(build, {"optimize": [False, True], "objects": [20, 21]}, executor=threads)
    assert [trial.arguments["optimize"] for trial in tuning.ranked] == [True, False]
    assert [each.reason for each in tuning.skipped] == ["ValueError: odd"] * 2


def test_a_bug_stops_the_search(threads):
    with pytest.raises(ZeroDivisionError):
        iron.tune(fixed_work, {"size": [0, 64], "depth": [1]}, executor=threads)


@pytest.mark.parametrize(
    ("function", "space", "words"),
    [
        (fixed_work, {"size": [32768], "depth": [1, 2]}, "none of the 2 points of the space fits"),
        (fixed_work, {"size": 64, "depth": [1]}, r"write \[64\]"),
        (fixed_work, {"size": [], "depth": [1]}, "this has none"),
        (fixed_work, {"size": range(10**12), "depth": range(10**12)}, "this has more"),
        (fixed_work, {"size": [64]}, "missing a required argument: 'depth'"),
        (fixed_work, {"size": [64], "depth": [1], "dept": [1]}, "unexpected keyword argument 'dept'"),
        (fixed_work, [64], "maps names to values"),
        (lambda size: None, {"size": [64]}, "returned None, not a Design"),
        (None, SPACE, "takes a function"),
    ],
)
def test_bad_searches_are_refused(function, space, words, threads):
    with pytest.raises(iron.IronError, match=words) as caught:
        iron.tune(function, space, executor=threads)
    assert caught.value.at.file == __file__


def test_the_command_ranks_and_gives_the_options_of_the_best(capsys):
    options = ["-D", "n=65536", "-S", "tile=16,1000", "tile=1024", "-S", "device=npu1,npu2", "-P", "gain=2"]
    assert main(["tune", SCALE, *options, "-j", "1", "--top", "2"]) == 0
    text = capsys.readouterr().out
    assert "4 of 6 points fit" in text and "\n2  " in text and "\n3  " not in text
    assert text.endswith("Best: -D tile=1024 -D device=npu2\n")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-S", "tile=64,big"], "'big' is not a valid int"),
        (["-S", "tiles=64"], "has no argument 'tiles'"),
        (["-S", "tile"], "-S takes NAME=VALUE"),
        (["-S", "tile=64", "-j", "0"], "at least 1"),
        (["-S", "tile=64", "-P", "gain=x"], "not a number"),
    ],
)
def test_the_command_refuses_bad_options(options, words, capsys):
    assert main(["tune", SCALE, *options]) == 1
    assert words in capsys.readouterr().err
