"""A mypy plugin for what annotations cannot say: Python's `sum` and NumPy's functions give a tile for tiles.

Those functions have annotations of their own, by which `np.floor(tile)` is an array and `sum(tiles)` may be the int 0.
To use the plugin, put `plugins = ["iron.mypy_plugin"]` in mypy's configuration.
"""

from collections.abc import Callable

from mypy.nodes import ListExpr
from mypy.plugin import FunctionContext, MethodContext, Plugin
from mypy.types import AnyType, Instance, TupleType, Type, TypeOfAny, UnionType, get_proper_type

_TILE = "iron.dsl.tile.Tile"
_DESCRIBE_A_TILE = ("shape", "ndim", "size", "result_type", "copyto")
"""NumPy's functions whose own annotations are right for tiles too."""
_GIVE_SEVERAL = ("split", "array_split", "hsplit", "vsplit", "unstack")


class TilePlugin(Plugin):
    """Corrects the result of a call that is given tiles."""

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        """The correction for a function, if it has one."""
        name = fullname.rpartition(".")[2]
        if fullname == "builtins.sum":
            return _sum_of_tiles
        if not fullname.startswith("numpy.") or name in _DESCRIBE_A_TILE:
            return None
        return _several_tiles if name in _GIVE_SEVERAL else _one_tile

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        """The correction for a call of a ufunc, which is an object with methods, and for an array's operators."""
        owner, _, method = fullname.rpartition(".")
        is_ufunc = owner.startswith("numpy.") and "ufunc" in owner.lower()
        is_operator = owner == "numpy.ndarray" and method.startswith("__")
        return _one_tile if is_ufunc or is_operator else None


def _tile_in(given: Type) -> Instance | None:
    """The type itself if it is a tile's, or else the first tile that a collection of that type holds."""
    proper = get_proper_type(given)
    if isinstance(proper, Instance) and proper.type.has_base(_TILE):
        return proper
    if isinstance(proper, Instance) and proper.type.has_base("typing.Iterable"):
        items = list(proper.args[:1])
    elif isinstance(proper, TupleType):
        items = proper.items
    else:
        return None
    return next(filter(None, map(_tile_in, items)), None)


def _tile_among_arguments(call: FunctionContext | MethodContext) -> Instance | None:
    """A tile of any element type and rank, if some argument holds a tile."""
    types = [each for group in call.arg_types for each in group]
    # A list that is written out takes the type that NumPy asks for, so its items are looked at one by one.
    for written in (each for group in call.args for each in group if isinstance(each, ListExpr)):
        types += [call.api.get_expression_type(item) for item in written.items]
    for given in types:
        if tile := _tile_in(given):
            return tile.copy_modified(args=[AnyType(TypeOfAny.special_form) for _ in tile.args])
    return None


def _one_tile(call: FunctionContext | MethodContext) -> Type:
    return _tile_among_arguments(call) or call.default_return_type


def _several_tiles(call: FunctionContext) -> Type:
    tile = _tile_among_arguments(call)
    return call.api.named_generic_type("builtins.list", [tile]) if tile else call.default_return_type


def _sum_of_tiles(call: FunctionContext) -> Type:
    """A sum of no tiles is 0, which tile arithmetic takes as well."""
    result = get_proper_type(call.default_return_type)
    alternatives = result.items if isinstance(result, UnionType) else []
    return next(filter(None, map(_tile_in, alternatives)), result)


def plugin(version: str) -> type[Plugin]:
    """What mypy calls to load the plugin."""
    return TilePlugin
