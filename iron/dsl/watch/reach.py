"""Finding all the Python state that a block can reach.

The search starts from the variables that the block reads. It goes into every element of a container, into the code of
every function, and into those attributes of an object whose names that code uses. Where code may use names that it
does not spell out, as with `getattr` and `eval`, all data counts as named, and so do the strings that are in reach.
"""

from __future__ import annotations

import builtins
import importlib
import importlib.util
import io
import operator
import re
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from iron.dsl.tensor import Tensor
from iron.dsl.traced import Traced
from iron.dsl.watch import classes, contents, seeds, trust
from iron.dsl.watch.caches import CACHED_FUNCTION, CachedFunction
from iron.dsl.watch.contents import SCALARS, UNSET, Unreadable
from iron.dsl.watch.records import AccessPath, Attributes, HeldContents, Owner, SharedVariable, resolved
from iron.dsl.watch.usage import Import, Mentions, usage_of
from iron.ir.dtypes import Array

_STREAMS = ("stdout", "stderr", "__stdout__", "__stderr__")
_ALL_ATTRIBUTES = frozenset({"__dict__", "__getattribute__", "__getstate__", "__setattr__"})
_ALL_VARIABLES = frozenset({"__globals__", "__builtins__"})


class OutOfSight(Exception):
    """A block can reach something that cannot be shown to stay as it is."""

    def __init__(self, route: AccessPath, reason: str) -> None:
        self.route, self.reason = route, reason


class VariableScope(NamedTuple):
    """Where some code finds its variables."""

    locals: Mapping[str, object]
    globals: dict[str, Any]
    builtins: Mapping[str, object]


class Reach:
    """Everything that some code can reach, as it is now."""

    def __init__(self, *, through_caches: bool) -> None:
        """Unless it goes `through_caches`, the search takes in what a cached function holds, but not its code."""
        self._through_caches = through_caches
        self.states: list[HeldContents] = []
        self.bindings: dict[tuple[int, str], SharedVariable] = {}
        self.attributes: dict[int, Attributes] = {}
        self.arrays: dict[int, tuple[Array, AccessPath]] = {}
        self.caches: list[tuple[CachedFunction, AccessPath]] = []
        self.unloaded: dict[str, AccessPath] = {}
        """Packages that some code imports and that are not loaded yet."""
        self.usage = Mentions()
        """What all the code in reach mentions. Its strings include those that are in reach as values."""
        self.words: set[str] = set()
        """The names in all strings, if the code evaluates any."""
        self.is_reflective = False
        """Whether the code may use attributes that it does not name, as with `getattr`."""
        self.needs_seeds_checked = False
        self._calls: dict[str, AccessPath] = {}
        """The trusted functions that are in reach."""
        self._exceptions: list[type[BaseException]] = []
        self._evaluates: AccessPath | None = None
        """The way to `eval` or its like, if there is one."""
        self._constructs = False
        """Whether the code may call the class of any object, as in `type(x)()`."""
        self._parts: dict[int, tuple[object, AccessPath]] = {}
        """FIFOs and other parts of a design, which need watching only if the code sets attributes."""
        self._files: list[tuple[Any, AccessPath]] = []
        self._scopes: dict[tuple[int, int], VariableScope] = {}
        self._classes: dict[type, AccessPath] = {}
        self._argument_dependent: list[tuple[str, AccessPath]] = []
        """Functions that are harmless or not, depending on their first argument."""
        self._has_new_module = True
        """Whether a module has turned up, or has been given a new name, since names were last followed."""
        self._seen: dict[tuple[int, bool], object] = {}
        self._pending: list[tuple[object, AccessPath, bool]] = []

    def add_block(self, usage: Mentions, scope: VariableScope, inputs: Iterable[str]) -> None:
        """Start from a block, which reads the variables `inputs` before it writes them."""
        self._add_usage(usage, scope, None)
        for name in inputs:
            self.add(_look_up(scope, name), AccessPath(name, name), name in usage.handled)

    def add(self, value: Any, route: AccessPath, handled: bool = True) -> None:
        """Reach a value. Unless it is `handled`, code only asks for its attributes, and so does not call it."""
        kind = type(value)
        if _is_inert(kind) or value is UNSET:
            return
        if kind is str:
            self.usage.strings.add(value)
        elif kind is np.ndarray and not value.dtype.hasobject:
            self.arrays[id(value)] = value, route
        elif issubclass(kind, ModuleType):
            self._add_module(value, route, handled)
        elif classes.is_bare_part(value):
            self._parts[id(value)] = value, route
        elif (id(value), handled) not in self._seen:
            self._seen[id(value), handled] = value
            self._pending.append((value, route, handled))

    def search(self) -> None:
        """Follow everything that was added. Raises `OutOfSight`."""
        while self._pending or self._has_new_module:
            while self._pending:
                self._visit(*self._pending.pop())
            self._has_new_module = False
            self._follow_names()
        self._refuse_by_names()
        if "register" in self.usage.attributes:
            self._watch_state(None, contents.registered_subclasses, AccessPath("register", "register"))

    def may_catch(self, error: type[Exception]) -> bool:
        """Whether the code may carry on after an error of that class."""
        is_named = any(issubclass(error, each) or issubclass(each, error) for each in self._exceptions)
        return self.usage.catches_all or (self.usage.catches and is_named)

    # Values.

    def _visit(self, value: Any, route: AccessPath, handled: bool) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._visit_function(value, route)
        elif issubclass(kind, type):
            self._visit_class_itself(value, route, handled)
            self._visit_class(kind, route, called=handled)
        elif kind is CACHED_FUNCTION:
            self._visit_cached_function(value, route)
        elif kind is CodeType:
            self.usage.strings.update(value.co_names, usage_of(value).attributes, usage_of(value).globals)
        elif kind is CellType:
            self._bind(value, route, handled)
        elif _is_compiled_function(kind):
            self._visit_compiled_function(value, route)
        else:
            self._visit_object(value, route, handled)

    def _add_module(self, module: object, route: AccessPath, handled: bool) -> None:
        record = self._watch_attributes(vars(module), Owner.MODULE, route)
        alias = None if handled else route.name
        if alias not in record.aliases:
            record.aliases.add(alias)
            self._visit_class(type(module), route)
            self._has_new_module = True

    def _visit_object(self, value: Any, route: AccessPath, handled: bool) -> None:
        kind = type(value)
        if issubclass(kind, np.ndarray):
            self.arrays[id(value)] = value, route
            self._add_all(value.ravel().tolist() if value.dtype.hasobject else [], route)
            if kind in (np.ndarray, np.memmap):
                return
        else:
            self._add_all(contents.held_by(value, self._watch_state(value, contents.reader_for(kind), route)), route)
        if kind is classmethod and isinstance(value.__func__, FunctionType):
            code = value.__func__.__code__
            self._constructs |= not usage_of(code).handled.isdisjoint(code.co_varnames[:1])
        if issubclass(kind, io.IOBase):
            self._files.append((value, route))
        if kind in (operator.attrgetter, operator.methodcaller):
            self.is_reflective = True
            self.usage.strings.update(re.findall(r"\w+", repr(value)))
        self._visit_class(kind, route, called=handled)
        if kind is MethodType:
            self.usage.attributes.add(getattr(value, "__name__", "__call__"))
        elif contents.has_attributes(kind):
            self._watch_attributes(value, Owner.OBJECT, route, classes.family_of(kind).implied)

    def _watch_state(self, value: object, read: contents.Reader, route: AccessPath) -> list[object]:
        try:
            self.states.append(HeldContents(value, read, route))
        except Unreadable:
            raise OutOfSight(route, f"an object of type {type(value).__name__}, whose state cannot be seen") from None
        return self.states[-1].before

    def _add_all(self, items: list[object], route: AccessPath) -> None:
        if not SCALARS.issuperset(map(type, items)):
            for item in items:
                self.add(item, route)

    def _visit_class_itself(self, kind: type, route: AccessPath, handled: bool) -> None:
        """Reach a class as a value, and not as the type of one."""
        if issubclass(kind, BaseException):
            self._exceptions.append(kind)
        self._note_call(trust.short_name(kind.__module__, kind.__name__), route)
        if handled and self._depends_on_argument(kind, route):
            return
        family = classes.family_of(kind)
        if family.compiled and not issubclass(kind, BaseException):
            raise OutOfSight(route, f"{_describe(family.compiled[0])}, which may read or change anything")
        self._visit_class(kind, route, called=handled)
        if not contents.is_compiled(kind):
            self._watch_attributes(kind, Owner.CLASS, route)
        for base in family.searched if handled else ():
            for name in classes.CONSTRUCTORS & vars(base).keys():
                self.add(vars(base)[name], AccessPath(route.variable, name))

    def _visit_class(self, kind: type, route: AccessPath, *, called: bool = False) -> None:
        """Reach the methods of a class. `called` says that its objects may be called."""
        family = classes.family_of(kind)
        if family.searched or family.outside_methods:
            self._classes.setdefault(kind, route)
        for base in family.searched:
            self._watch_attributes(base, Owner.CLASS, route, classes.implied_in(base, family))
            for name, method in classes.special_methods(base, called=called):
                self.add(method, AccessPath(route.variable, name))

    def _visit_function(self, function: FunctionType, route: AccessPath) -> None:
        code, module = function.__code__, function.__globals__.get("__name__")
        if self._depends_on_argument(function, route):
            return
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        cells.pop("__class__", None)  # Only `super()` reads it, and the bases of an object are searched anyway.
        self._watch_attributes(function, Owner.OBJECT, route)
        if _is_trusted(function):
            self._note_call(trust.short_name(module, code.co_name), route)
            # A decorator's result holds the user's function. That of `singledispatch` holds a cache as well.
            registry = vars(function).get("registry")
            self._add_all(
                [registry] if registry else [SharedVariable(cell, route).before for cell in cells.values()], route
            )
            return
        if trust.is_trusted(module, "", code.co_filename):
            raise OutOfSight(route, f"{_describe(function)}, which reads or changes something outside Python")
        usage, scope = usage_of(code), VariableScope({}, function.__globals__, vars(builtins))
        self._add_usage(usage, scope, route)
        self.states.append(HeldContents(function, _definition, route))
        self._add_all([function.__defaults__, function.__kwdefaults__], route)
        for name, cell in cells.items():
            self._bind(cell, AccessPath(route.variable, name), name in usage.handled)
        for name in (name for name in usage.globals if not name.startswith("@")):
            self._bind_global(scope, AccessPath(route.variable, name), name in usage.handled)

    def _visit_compiled_function(self, function: Any, route: AccessPath) -> None:
        owner = getattr(function, "__self__", None)
        if owner is None:
            owner = getattr(function, "__objclass__", None)
        if owner is not None and not isinstance(owner, ModuleType):
            self.usage.attributes.add(function.__name__)
            self.add(owner, route, handled=False)
            return
        module = getattr(function, "__module__", None) or type(function).__module__
        if self._depends_on_argument(function, route):
            return
        if str(module).startswith("numpy.random") and hasattr(np.random.RandomState, function.__name__):
            self._watch_state(None, contents.numpys_own_generator, route)
        elif not trust.is_trusted(module, function.__name__) and not isinstance(function, np.ufunc):
            raise OutOfSight(route, f"{_describe(function)}, which may read or change anything")
        if function.__name__.endswith("(vectorized)"):
            raise OutOfSight(route, "a ufunc that hides a Python function")
        if contents.has_attributes(type(function)):
            self._watch_attributes(function, Owner.OBJECT, route)
        self._note_call(trust.short_name(module, function.__name__), route)

    def _visit_cached_function(self, function: Any, route: AccessPath) -> None:
        wrapped = function.__wrapped__
        self._watch_attributes(function, Owner.OBJECT, route)
        if isinstance(wrapped, FunctionType) and _is_trusted(wrapped):
            return
        if self._through_caches:
            self.add(wrapped, route)
        cache = CachedFunction(function)
        self.caches.append((cache, route))
        self._add_all(cache.results(), route)

    def _note_call(self, name: str, route: AccessPath) -> None:
        if name in self._calls:
            return
        self._calls[name] = route
        if name == "logging.getLogger":
            self._watch_state(None, contents.settings_of_loggers, route)
        self.is_reflective |= name in trust.REFLECTIVE
        if name in trust.EVALUATING:
            self._evaluates = route
        self._constructs |= name in ("builtins.type", "dataclasses.replace", "copy.replace")

    def _depends_on_argument(self, function: Any, route: AccessPath) -> bool:
        name = trust.short_name(getattr(function, "__module__", ""), function.__name__)
        if name in trust.SEEDED | trust.IMPORTERS:
            self._argument_dependent.append((name, route))
        return name in trust.SEEDED | trust.IMPORTERS

    # Variables.

    def _add_usage(self, usage: Mentions, scope: VariableScope, route: AccessPath | None) -> None:
        self.usage.include(usage)
        self._scopes.setdefault((id(scope.globals), len(scope.locals)), scope)
        for each in usage.imports:
            self._import(each, scope.globals.get("__package__"), route or AccessPath(each.module, each.module))

    def _bind(self, home: CellType | Mapping[str, object], route: AccessPath, handled: bool) -> None:
        binding = self.bindings.setdefault((id(home), route.name), SharedVariable(home, route))
        self.add(binding.before, route, handled)

    def _bind_global(self, scope: VariableScope, route: AccessPath, handled: bool) -> None:
        self._bind(scope.globals, route, handled)
        if route.name not in scope.globals:
            self._bind(scope.builtins, route, handled)

    def _import(self, statement: Import, package: str | None, route: AccessPath) -> None:
        """Reach a module and the packages above it. One that is not loaded is loaded now, unless it may be large."""
        try:
            name = importlib.util.resolve_name("." * statement.level + statement.module, package)
            root = name.partition(".")[0]
            if root not in sys.modules and root not in sys.stdlib_module_names:
                spec = importlib.util.find_spec(root)
                if spec and spec.origin and not trust.is_users_file(spec.origin) and not trust.is_trusted(root):
                    self.unloaded[root] = route
                    return
            self.add(importlib.import_module(name), route)
            self.add(sys.modules[root], route)
        except ImportError:
            return  # The code will meet the same error, if it comes to that line.

    # Attributes.

    def _watch_attributes(
        self, owner: Any, kind: Owner, route: AccessPath, implied: frozenset[str] = frozenset()
    ) -> Attributes:
        if id(owner) not in self.attributes:
            self.attributes[id(owner)] = Attributes(owner, kind, route, implied)
        return self.attributes[id(owner)]

    def _follow_names(self) -> None:
        """Go on into whatever the names that have turned up lead to."""
        for name in _ALL_VARIABLES & self.usage.attributes:
            self._evaluates = self._evaluates or AccessPath(name, name)
        self.is_reflective |= bool(self._evaluates) or not self.usage.attributes.isdisjoint(_ALL_ATTRIBUTES)
        if self.usage.uses_attribute("format", "format_map", "vformat"):
            self.usage.attributes.update(*(re.findall(r"\.(\w+)(?=[^{]*})", string) for string in self.usage.strings))
        if self._evaluates:
            self._follow_words(self._evaluates)
        if self.usage.stored_attributes or self.is_reflective:
            for part, route in self._parts.values():
                self._watch_attributes(part, Owner.OBJECT, route)
        for record in list(self.attributes.values()):
            self._follow_attributes(record)
        for kind, route in list(self._classes.items()):
            if (self._constructs or "__class__" in self.usage.attributes) and classes.is_users_class(kind):
                self.add(kind, route)
        while self._files and "tell" in self.usage.attributes:
            file, route = self._files.pop()
            self._watch_state(file, contents.position_in, route)
        if "base" in self.usage.attributes:
            for array, route in list(self.arrays.values()):
                self.add(array.base, route)
        for name, route in self._argument_dependent:
            if name in trust.IMPORTERS:
                self._follow_import_call(route)

    def _refuse_by_names(self) -> None:
        """Refuse what is harmless in itself, but not together with the names that the code uses."""
        if used := trust.LEADS_ANYWHERE & self.usage.attributes:
            raise OutOfSight(AccessPath(min(used), min(used)), f"{min(used)}, which may lead to anything")
        for kind, route in self._classes.items():
            if used := classes.family_of(kind).outside_methods & self.usage.attributes:
                raise OutOfSight(route, f"{kind.__name__}.{min(used)}, which reads or changes something outside Python")
        if self.caches and self.usage.uses_attribute("cache_info", "cache_clear"):
            raise OutOfSight(self.caches[0][1], "the inner state of a cache, which calls change")
        if (readers := trust.FILE_READERS & self._calls.keys()) and self.usage.mentions(trust.FILE_WRITERS):
            raise OutOfSight(self._calls[min(readers)], f"{min(readers)}, and may write the file that it reads")
        self._require_seeds([(name, route) for name, route in self._argument_dependent if name in trust.SEEDED])

    def _follow_words(self, route: AccessPath) -> None:
        self.words.update(*(re.findall(r"[^\W\d]\w*", string) for string in self.usage.strings))
        self.usage.attributes |= self.words
        self.usage.handled |= self.words
        for scope in list(self._scopes.values()):
            self._watch_attributes(scope.globals, Owner.MODULE, route).aliases.add(None)
            for word in self.words:
                self.add(_look_up(scope, word), AccessPath(route.variable, word))
            for word in self.words & sys.stdlib_module_names if "import" in self.words else ():
                self._import(Import(word, 0), None, route)

    def _follow_attributes(self, record: Attributes) -> None:
        values = record.before
        names = self.usage.attributes
        if record.kind is Owner.MODULE and None not in record.aliases:
            names = {attribute for owner, attribute in self.usage.selections if owner in record.aliases}
        wanted = values.keys() & names | values.keys() & record.implied
        if self.is_reflective and not contents.keeps_caches(type(record.owner)):
            wanted.update(record.asked_for_by_strings(self.usage))
        if record.kind is Owner.MODULE:
            wanted = self._of_module(record, wanted, names)
        elif record.kind is Owner.OBJECT:
            wanted -= classes.irons_attributes(type(record.owner))
        if "__annotations__" in names and record.kind is not Owner.MODULE:
            self.add(getattr(record.owner, "__annotations__", None), record.route)
        for name in wanted:
            handled = name in self.usage.handled or name not in self.usage.attributes
            if (name, handled) not in record.followed:
                record.followed.add((name, handled))
                self.add(resolved(values[name]), AccessPath(record.route.variable, name), handled)

    def _of_module(self, record: Attributes, wanted: set[str], names: set[str]) -> set[str]:
        """Allow for what a module loads only when it is asked, and leave out the streams that are only printed to."""
        module, values = str(record.before.get("__name__")), record.before
        if module == "sys" and not self.usage.uses_attribute("getvalue", "tell"):
            return wanted.difference(_STREAMS)
        if module == "numpy" and ("random" in names or (self.is_reflective and "random" in self.usage.strings)):
            self.add(np.random, AccessPath(record.route.variable, "random"), "random" in self.usage.handled)
        if "__getattr__" in values and trust.is_users_file(str(values.get("__file__"))):
            return wanted | {"__getattr__"}
        return wanted

    def _follow_import_call(self, route: AccessPath) -> None:
        for argument in self.usage.first_arguments_of(route.name):
            if not isinstance(argument, str):
                raise OutOfSight(route, "an import whose module is not written out")
            self._import(Import(argument, 0), None, route)

    def _require_seeds(self, makers: list[tuple[str, AccessPath]]) -> None:
        """Generators are checked as they are made. Where that cannot be done, the code must show their seeds."""
        # RandomState draws entropy even when it has a seed.
        if seeds.can_check_seeds() and all(name != "numpy.RandomState" for name, _ in makers):
            self.needs_seeds_checked = bool(makers)
            return
        for _, route in makers:
            has_seeds = all(isinstance(each, int) for each in self.usage.first_arguments_of(route.name))
            if not has_seeds or self.usage.uses_attribute("seed"):
                raise OutOfSight(route, "a new random generator whose seed is not written out as a number")


@contents.for_each_type
def _is_inert(kind: type) -> bool:
    """Whether objects of a type never change, and lead to nothing that does."""
    return kind in SCALARS or (issubclass(kind, Traced | Tensor) and not kind.__dictoffset__)


def _look_up(scope: VariableScope, name: str) -> object:
    return resolved(next((home[name] for home in scope if name in home), UNSET))


def _is_trusted(function: FunctionType) -> bool:
    """It goes by the function's code, since a decorator copies `__module__` and `__name__` from what it wraps."""
    return trust.is_trusted(
        function.__globals__.get("__name__"), function.__code__.co_name, function.__code__.co_filename
    )


def _definition(function: FunctionType) -> list[object]:
    return [function.__code__, function.__defaults__, function.__kwdefaults__, function.__name__, function.__doc__]


@contents.for_each_type
def _is_compiled_function(kind: type) -> bool:
    if kind in (BuiltinFunctionType, MethodWrapperType, np.ufunc) or kind.__name__ == "_ArrayFunctionDispatcher":
        return True
    if issubclass(kind, MethodType | staticmethod | partial) or not contents.is_compiled(kind):
        return False
    return issubclass(kind, BuiltinFunctionType) or {"__call__", "__get__"} <= set(dir(kind))


def _describe(function: Any) -> str:
    module = getattr(function, "__module__", None) or ""
    return f"{'os' if module in ('posix', 'nt') else module.lstrip('_')}.{function.__name__}".lstrip(".")
