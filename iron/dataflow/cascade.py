"""The handshake of a cascade, for the checker, the timing model and the simulator alike.

A cascade has no buffer and no locks. The producer writes it when it releases an object and the consumer reads
it when it acquires one, and neither goes on until both are there. That is a FIFO with no room: the producer
offers the object and waits to hear that it was taken.
"""

from collections.abc import Mapping, Sequence

from iron.dataflow.script import Action, Give, Node, Script, Take


def handshake(operation: Take | Give, produces: bool) -> list[Take | Give]:
    """What a core's acquire (a `Take`) or release (a `Give`) amounts to on a cascade."""
    take, give = Take(operation.port, 1, operation.loc), Give(operation.port, 1, operation.loc)
    if produces and isinstance(operation, Give):
        return [give, take]
    if not produces and isinstance(operation, Take):
        return [take, give]
    return []


def with_handshakes(script: Script, produces: Mapping[int, bool]) -> Script:
    """A core's script with handshakes on its cascades. `produces` says for each such port which end it is."""

    def change(action: Action) -> Sequence[Node]:
        if isinstance(action, Take | Give) and action.port in produces:
            return handshake(action, produces[action.port])
        return [action]

    return script.rewritten(change) if produces else script
