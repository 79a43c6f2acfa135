"""Stand-ins for AMD's tools. Run as a script under a tool's name, this file acts as that tool.

They log their command lines, check that their inputs exist, and write JSON where the real ones write binaries.
"""

import hashlib
import json
import os
import re
import signal
import sys
from pathlib import Path

PEANO = ("clang++", "clang", "opt", "llc")


class Tools:
    """A directory of stand-ins, first on PATH, with a cache of its own."""

    def __init__(self, root, monkeypatch, names=("aiecc", "xclbinutil"), keep_path=False):
        self.root, self.log, self.cache = root, root / "log", root / "the cache"
        for name, directory in [*((name, "bin") for name in names), *((name, "peano/bin") for name in PEANO)]:
            path = root / directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            # The first line cannot name a Python whose path has a space in it, so a shell does.
            start = f'#!/bin/sh\n"exec" {json.dumps(sys.executable, ensure_ascii=False)} "-IS" "$0" "$@"\n'
            path.write_text(start + Path(__file__).read_text())
            path.chmod(0o755)
        self.log.touch()
        monkeypatch.setenv("PATH", os.pathsep.join([str(root / "bin"), *[os.environ["PATH"]] * keep_path]))
        monkeypatch.setenv("PEANO_INSTALL_DIR", str(root / "peano"))
        monkeypatch.setenv("IRON_CACHE", str(self.cache))
        monkeypatch.setenv("STANDIN_LOG", str(self.log))
        for name in ("MLIR_AIE_INSTALL_DIR", "AIE_XCLBINUTIL"):
            monkeypatch.delenv(name, raising=False)

    def calls(self, name, having=None):
        commands = map(json.loads, self.log.read_text().splitlines())
        return [rest for tool, *rest in commands if tool == name and (having is None or having in rest)]


def digest(mlir):
    return hashlib.sha256(mlir).hexdigest()


def _after(flag):
    joined = (word.removeprefix(flag).lstrip("=") for word in sys.argv if word.startswith(flag) and word != flag)
    return sys.argv[sys.argv.index(flag) + 1] if flag in sys.argv else next(joined, None)


def _preprocess(path):
    folders = [path.parent, *(Path(word[2:]) for word in sys.argv if word.startswith("-I"))]

    def include(match):
        return _preprocess(next(folder / match[1] for folder in folders if (folder / match[1]).exists()))

    if "#error" in (text := sys.stdin.read() if str(path) == "-" else path.read_text()):
        sys.exit(f"{path}:1:2: error: as asked")
    return re.sub(r'#include "(.*)"', include, text)


def _compiler():
    source = Path(sys.argv[sys.argv.index("-o") - 1])
    Path(_after("-o")).write_text(_preprocess(source))


def _linker():
    """Gives every core the ELF file that the test has left in STANDIN_CORE."""
    for name in re.findall(r"INPUT\((.*)\)", Path(_after("-Wl,-T,")).read_text()):
        assert Path(name).is_file(), name
    Path(_after("-o")).write_bytes(Path(os.environ["STANDIN_CORE"]).read_bytes())


def _copier():
    Path(_after("-o") or _after("--output")).write_text("made by a stand-in")


def _aiecc():
    mlir = Path(sys.argv[-1]).read_text()
    if failure := os.environ.get("STANDIN_FAILURE"):
        Path(_after("--xclbin-name")).write_text("half of")
        if failure == "interrupt":
            os.kill(os.getppid(), signal.SIGINT)
            signal.pause()
        sys.exit(failure)
    for name in re.findall(r'link_with = "(.*?)"', mlir):
        assert Path(name).is_file(), name
    image = digest(mlir.encode())
    if "--get-xclbin" in sys.argv:
        Path(_after("--xclbin-name")).write_text(json.dumps({"image": image, "kernel": _after("--xclbin-kernel-name")}))
    if "--get-pdi" in sys.argv:
        Path(_after("--pdi-name")).write_text(image)


if __name__ == "__main__":
    tool = Path(sys.argv[0]).name
    with open(os.environ["STANDIN_LOG"], "a") as log:
        print(json.dumps([tool, *sys.argv[1:]]), file=log)
    if sys.argv[1] in ("--version", "--print-targets", "--list-sections"):
        print(f"{tool} {os.environ.get('STANDIN_VERSION', '2.26.0')}\naie2p AIE_PARTITION")
    else:
        {"aiecc": _aiecc, "clang++": _compiler, "clang": _linker}.get(tool, _copier)()
