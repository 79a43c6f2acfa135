"""What `acquire` returns: a list of tiles, which says so when it is taken for one tile."""

from typing import Any, NoReturn, TypeVar

from iron.dsl.arguments import refuse
from iron.dsl.spellings import ONE_OF_THE_LIST, MissingName
from iron.ir.diagnostics import here, plural

T = TypeVar("T")


class HeldObjects(list[T]):
    """The objects of a FIFO that a core holds, oldest first."""

    __slots__ = ()

    def _refuse_arithmetic(self, other: object = None) -> NoReturn:
        raise refuse("acquire() returns a list of tiles, and arithmetic needs one tile", ONE_OF_THE_LIST)

    __sub__ = __rsub__ = __mul__ = __rmul__ = __imul__ = __truediv__ = __rtruediv__ = _refuse_arithmetic
    __floordiv__ = __mod__ = __pow__ = __matmul__ = __lshift__ = __rshift__ = __neg__ = __abs__ = _refuse_arithmetic
    __and__ = __or__ = __xor__ = __invert__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_arithmetic

    def __add__(self, other: Any) -> list[Any]:
        if not isinstance(other, list):
            self._refuse_arithmetic()
        return [*self, *other]

    def __radd__(self, other: Any) -> list[Any]:
        if not isinstance(other, list):
            self._refuse_arithmetic()
        return [*other, *self]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return HeldObjects(super().__getitem__(key))
        if isinstance(key, tuple) or (isinstance(key, int) and not -len(self) <= key < len(self)):
            raise refuse(
                f"acquire() returned a list of {plural(len(self), 'tile')}, with no item {key}", ONE_OF_THE_LIST
            )
        return super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        # `window[0] += x` changes the tile, and then puts it back where it was.
        if isinstance(key, slice) or value is not self[key]:
            raise refuse(
                "this assigns to the list that acquire() returns, and not to an object of the FIFO",
                "acquire() is for a consumer; a producer writes `with fifo.produce() as y:` and then `y[:] = ...`",
            )

    def __getattr__(self, name: str) -> NoReturn:
        raise MissingName(f"acquire() returns a list of tiles, which has no {name!r}", here(), hint=ONE_OF_THE_LIST)
