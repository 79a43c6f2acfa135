"""The cache of compiled routines on disk."""

import os
import subprocess
import sys

import pytest
from core_programs import FAST, STYLES, random_program

from iron.codegen import disk
from iron.codegen.machine import cache, compiler

FUNCTION = random_program(1, length=10).main
routine_of = cache.routine_of.__wrapped__


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Starts with an empty cache, and collects what is compiled."""
    monkeypatch.setenv("IRON_CACHE", str(tmp_path))
    compile_routine, made = compiler.compile_routine, []

    def recording(*arguments):
        made.append(compile_routine(*arguments))
        return made[-1]

    monkeypatch.setattr(compiler, "compile_routine", recording)
    return made


def entries(folder):
    return sorted(folder.glob("routines/*/*"))


def test_a_routine_is_compiled_once_for_each_target_style_and_compiler(compilations, monkeypatch):
    requests = [(FUNCTION, architecture, style, True) for architecture in ("aie2", "aie2p") for style in STYLES]
    assert [routine_of(*request) for request in requests * 2] == compilations * 2
    monkeypatch.setattr("iron.codegen.disk.compiler_digest", lambda: b"another")
    routine_of(*requests[0])
    assert len(compilations) == len(requests) + 1


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"?" + data[100:]]
)
def test_a_damaged_entry_is_made_again(damage, compilations, tmp_path):
    routine = routine_of(FUNCTION, "aie2", FAST, True)
    (entry,) = entries(tmp_path)
    entry.write_bytes(damage(entry.read_bytes()))
    assert routine_of(FUNCTION, "aie2", FAST, True) == routine_of(FUNCTION, "aie2", FAST, True) == routine
    assert len(compilations) == 2


def test_a_cache_that_cannot_be_written_is_done_without(compilations, tmp_path):
    (tmp_path / "routines").write_text("in the way")
    assert routine_of(FUNCTION, "aie2", FAST, True) == compilations[0]


def test_the_least_recently_used_entries_go(compilations, tmp_path):
    routine_of(FUNCTION, "aie2", FAST, True)
    (entry,) = entries(tmp_path)
    entry.unlink()
    for age in range(1, 6):
        old = entry.with_name(f"aged {age}")
        old.write_bytes(bytes(disk.FOLDER_BYTES // 2))
        os.utime(old, (1000 - age, 1000 - age))
    routine_of(FUNCTION, "aie2", FAST, True)
    assert {path.name for path in entries(tmp_path)} == {entry.name, "aged 1", "aged 2"}


def test_builds_side_by_side_agree_and_a_warm_one_never_loads_the_compiler(tmp_path):
    script = """if True:
        import sys, hashlib
        from core_programs import FAST, SYMBOLS, compile_core, random_program
        from iron.device.tiles import NPU1
        linked = compile_core(random_program(5), NPU1, FAST).link(SYMBOLS)
        print(hashlib.sha256(linked).hexdigest(), "iron.codegen.machine.compiler" in sys.modules)
    """

    def start(seed, folder):
        settings = {"IRON_CACHE": str(folder), "PYTHONHASHSEED": str(seed), "PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.Popen([sys.executable, "-c", script], env=os.environ | settings, stdout=subprocess.PIPE)

    cold = [process.communicate()[0].split() for process in [start(1, tmp_path), start(2, tmp_path)]]
    warm = start(3, tmp_path).communicate()[0].split()
    assert cold[0][0] == cold[1][0] == warm[0] and warm[1] == b"False"
