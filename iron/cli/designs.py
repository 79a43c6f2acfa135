"""From `FILE[:function] -D name=value` to a design, and from there to a program."""

import argparse
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import iron
from iron.cli.values import assignments, parse_value
from iron.ir.diagnostics import IronError, Loc, listed

_MODULE = "__iron_design__"


def add_design_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "design",
        metavar="FILE[:function]",
        help="a Python file or a module; the function defaults to its only one annotated -> Design",
    )
    parser.add_argument(
        "-D", dest="defines", metavar="NAME=VALUE", action="append", default=[], help="set an argument of the function"
    )
    parser.add_argument(
        "--flow", choices=("xclbin", "elf"), help="how it will be loaded (default: mostly elf on npu2 with parameters)"
    )
    parser.add_argument("--run-once", action="store_true", help="stop the cores after one launch")
    parser.add_argument("--no-optimize", action="store_true", help="give every transfer its own descriptor")
    parser.add_argument(
        "--repeat-chains",
        action="store_true",
        help="allow repeated descriptor chains, which are unconfirmed on silicon",
    )
    parser.add_argument(
        "--kernels",
        choices=("aie2", "peano"),
        default="aie2",
        help="what compiles the cores: iron itself, for both devices (the default), or AMD's Peano",
    )
    parser.add_argument(
        "--no-interleave", action="store_true", help="keep a core's loops apart from the code around them"
    )
    parser.add_argument("--no-hardware-loops", action="store_true", help="close every loop in a core with a branch")


def compile_design(arguments: argparse.Namespace) -> "iron.Program":
    function = find_function(arguments.design)
    design = function(**bind_defines(function, assignments(arguments.defines, "-D")))
    if not isinstance(design, iron.Design):
        raise IronError(
            f"{function.__name__}() returned {design!r}, not a Design",
            _loc(function),
            hint="end it with `return design`",
        )
    return iron.compile(
        design,
        not arguments.run_once,
        arguments.flow,
        optimize=not arguments.no_optimize,
        repeat_chains=arguments.repeat_chains,
        kernels=arguments.kernels,
        interleave=not arguments.no_interleave,
        hardware_loops=not arguments.no_hardware_loops,
    )


def find_function(spec: str) -> Callable[..., object]:
    source, _, name = spec.rpartition(":")
    if not (source and name.isidentifier()):
        source, name = spec, ""
    module = _load(source)
    if name:
        if not callable(function := getattr(module, name, None)):
            raise IronError(f"{source} has no function {name!r}")
        return function  # type: ignore[no-any-return]
    own = [f for f in vars(module).values() if inspect.isfunction(f) and f.__module__.startswith(module.__name__)]
    found = [
        f
        for f in own
        if (r := f.__annotations__.get("return")) is iron.Design or str(r).strip("'").split(".")[-1] == "Design"
    ]
    if len(found) != 1:
        have = f"several, {listed(f.__name__ for f in found)}" if found else "none"
        raise IronError(
            f"{source} must have one function annotated -> Design, and has {have}",
            hint=f"name one, as {source}:function",
        )
    return found[0]


def _load(source: str) -> ModuleType:
    path = Path(source)
    if not path.exists() and path.suffix != ".py" and all(part.isidentifier() for part in source.split(".")):
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError:
            raise IronError(f"there is no file or module {source!r}") from None
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = source
    sys.path.insert(0, str(path.resolve().parent))
    if b"\0" in (text := path.read_bytes()):
        raise IronError(f"{source} is not Python source: it holds NUL bytes", hint="save it as UTF-8 text")
    exec(compile(text, source, "exec"), vars(module))
    return module


def _loc(function: Callable[..., object]) -> Loc | None:
    code = getattr(function, "__code__", None)
    return code and Loc(code.co_filename, code.co_firstlineno)


def bind_defines(function: Callable[..., object], texts: dict[str, str]) -> dict[str, object]:
    """The function's arguments, parsed by their annotations or else by the types of their defaults."""
    parameters = inspect.signature(function, eval_str=True).parameters
    if unknown := texts.keys() - parameters.keys():
        raise IronError(
            f"{function.__name__}() has no argument {listed(sorted(unknown))}",
            _loc(function),
            hint=f"it takes {listed(parameters)}",
        )
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    if missing := [
        n for n, p in parameters.items() if p.default is p.empty and p.kind not in variadic and n not in texts
    ]:
        raise IronError(
            f"{function.__name__}() needs {listed(missing)}", _loc(function), hint=f"add -D {missing[0]}=VALUE"
        )
    kinds = {n: type(p.default) if p.annotation is p.empty else p.annotation for n, p in parameters.items()}
    return {name: parse_value(f"-D {name}", text, kinds[name]) for name, text in texts.items()}
