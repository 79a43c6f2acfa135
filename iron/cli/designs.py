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
    """The options of every command that compiles a design."""
    parser.add_argument(
        "design",
        metavar="FILE[:function]",
        help="a Python file or a module; the function defaults to its only one annotated -> Design",
    )
    parser.add_argument(
        "-D", dest="defines", metavar="NAME=VALUE", action="append", default=[], help="set an argument of the function"
    )
    parser.add_argument(
        "--flow",
        choices=("xclbin", "elf"),
        help="how it will be loaded (default: xclbin, unless Peano builds a design with parameters for npu2)",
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
    parser.add_argument("--trace", action="store_true", help="add the hardware's own trace")
    parser.add_argument(
        "--trace-bytes", metavar="N", type=int, help="add it, with a buffer of this size (default: 4 MiB)"
    )


def compile_design(arguments: argparse.Namespace, warn: bool = True) -> "iron.Program":
    """The program that the options of `add_design_arguments` describe. `warn` is whether to say what is unproved."""
    from iron.runtime.unchecked import warn_unchecked, without_unchecked_warnings

    # The file may compile the design itself as it is loaded, and the warning is to come once.
    with without_unchecked_warnings():
        program = iron.compile(
            _make_design(arguments),
            not arguments.run_once,
            arguments.flow,
            optimize=not arguments.no_optimize,
            repeat_chains=arguments.repeat_chains,
            kernels=arguments.kernels,
            interleave=not arguments.no_interleave,
            hardware_loops=not arguments.no_hardware_loops,
            trace=arguments.trace if arguments.trace_bytes is None else arguments.trace_bytes,
        )
    if warn:
        warn_unchecked(f"design {program.name!r}", program.unchecked)
    return program


def _make_design(arguments: argparse.Namespace) -> iron.Design:
    function = find_function(arguments.design)
    design = function(**bind_defines(function, assignments(arguments.defines, "-D")))
    if not isinstance(design, iron.Design):
        raise IronError(
            f"{_name(function)}() returned {design!r}, not a Design", _loc(function), hint="end it with `return design`"
        )
    return design


def find_function(spec: str) -> Callable[..., object]:
    """The function that `FILE:function` names, or the only one of `FILE` that is annotated to return a Design."""
    source, _, name = spec.rpartition(":")
    if not (source and name.isidentifier()):
        source, name = spec, ""
    module = _load(source)
    if name:
        function: Callable[..., object] | None = getattr(module, name, None)
        if not callable(function):
            raise IronError(f"{source} has no function {name!r}")
        return function
    functions = dict.fromkeys(function for _, function in inspect.getmembers(module, inspect.isfunction))
    found = [each for each in functions if each.__module__.startswith(module.__name__) and _returns_design(each)]
    if len(found) != 1:
        have = f"several, {listed(each.__name__ for each in found)}" if found else "none"
        raise IronError(
            f"{source} must have one function annotated -> Design, and has {have}",
            hint=f"name one, as {source}:function",
        )
    return found[0]


def _returns_design(function: Callable[..., object]) -> bool:
    annotation = function.__annotations__.get("return")
    return annotation is iron.Design or str(annotation).strip("'").split(".")[-1] == "Design"


def _load(source: str) -> ModuleType:
    path = Path(source)
    if not path.exists() and path.suffix != ".py" and all(part.isidentifier() for part in source.split(".")):
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            if not f"{source}.".startswith(f"{error.name}."):
                raise  # The module is there, and imports one that is not.
            raise IronError(f"there is no file or module {source!r}") from None
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = source
    sys.path.insert(0, str(path.resolve().parent))
    if b"\0" in (text := path.read_bytes()):
        raise IronError(f"{source} is not Python source: it holds NUL bytes", hint="save it as UTF-8 text")
    try:
        exec(compile(text, source, "exec"), vars(module))
    except SystemExit:
        hint = 'put what it does as a script under `if __name__ == "__main__":`'
        raise IronError(f"{source} exits while it is being loaded", hint=hint) from None
    return module


def _name(function: Callable[..., object]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _loc(function: Callable[..., object]) -> Loc | None:
    code = getattr(function, "__code__", None)
    return Loc(code.co_filename, code.co_firstlineno) if code else None


def bind_defines(function: Callable[..., object], texts: dict[str, str]) -> dict[str, object]:
    """The function's arguments, parsed by their annotations or else by the types of their defaults."""
    try:
        parameters = inspect.signature(function, eval_str=True).parameters
    except (NameError, AttributeError):
        parameters = inspect.signature(function).parameters  # An annotation names what only a type checker imports.
    if unknown := texts.keys() - parameters.keys():
        raise IronError(
            f"{_name(function)}() has no argument {listed(sorted(unknown))}",
            _loc(function),
            hint=f"it takes {listed(parameters)}",
        )
    missing = [name for name, parameter in parameters.items() if _is_required(parameter) and name not in texts]
    if missing:
        raise IronError(
            f"{_name(function)}() needs {listed(missing)}", _loc(function), hint=f"add -D {missing[0]}=VALUE"
        )
    return {name: parse_value(f"-D {name}", text, _kind_of(parameters[name])) for name, text in texts.items()}


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def _kind_of(parameter: inspect.Parameter) -> object:
    """With no type to go by, a value is a Python literal."""
    if parameter.annotation is not parameter.empty and not isinstance(parameter.annotation, str):
        return parameter.annotation
    if parameter.default is parameter.empty or parameter.default is None:
        return object
    return type(parameter.default)
