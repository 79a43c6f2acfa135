"""What `acquire` returns: a list of tiles, which says so when it is taken for one tile."""

from typing import Any, NoReturn, TypeVar

from iron.dsl.arguments import refuse
from iron.dsl.spellings import ONE_OF_THE_LIST, MissingName, NotATile
from iron.dsl.traced import Traced
from iron.ir.diagnostics import DesignError, here, plural

T = TypeVar("T")


class HeldObjects(NotATile, list[T]):
    """The objects of a FIFO that a core holds, oldest first."""

    __slots__ = ()

    def _not_a_tile(self) -> DesignError:
        return refuse("acquire() returns a list of tiles, and this needs one tile", ONE_OF_THE_LIST)

    def _as_list(self, other: object) -> list[Any]:
        if not isinstance(other, list):
            raise self._not_a_tile()
        return list(other)

    def __add__(self, other: Any) -> list[Any]:
        return [*self, *self._as_list(other)]

    def __radd__(self, other: Any) -> list[Any]:
        return [*self._as_list(other), *self]

    def __iadd__(self, other: Any) -> Any:
        self.extend(self._as_list(other))
        return self

    def __eq__(self, other: object) -> bool:
        return list(self) == self._as_list(other)

    def __ne__(self, other: object) -> bool:
        return list(self) != self._as_list(other)

    def __enter__(self) -> NoReturn:
        raise self._not_a_tile()

    __exit__ = __enter__

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return HeldObjects(super().__getitem__(key))
        if isinstance(key, Traced):
            raise refuse("acquire() returns a list of tiles, which a traced value cannot index", ONE_OF_THE_LIST)
        if isinstance(key, tuple) or (isinstance(key, int) and not -len(self) <= key < len(self)):
            message = f"acquire() returned a list of {plural(len(self), 'tile')}, with no item {key}"
            raise refuse(message, ONE_OF_THE_LIST)
        return super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        # `window[0] += x` changes the tile, and then puts it back where it was.
        if isinstance(key, slice | Traced) or value is not self[key]:
            raise refuse(
                "this assigns to the list that acquire() returns, and not to an object of the FIFO",
                "acquire() is for a consumer; a producer writes `with fifo.produce() as y:` and then `y[:] = ...`",
            )

    def __getattr__(self, name: str) -> NoReturn:
        raise MissingName(f"acquire() returns a list of tiles, which has no {name!r}", here(), hint=ONE_OF_THE_LIST)
