"""One colour for all that carries the same data: a tensor, its FIFOs, and those that links join them to."""

from collections.abc import Iterator
from itertools import cycle

from iron.ir.graph import End, Graph
from iron.ir.sequence import transfers_in

_PALETTE = ("#2f6fdd", "#e8710a", "#1e9e5a", "#a347d1", "#d6336c", "#0e9aa7", "#9a7b0a", "#6b5b95")
GREY = "#8a93a0"


def host_ends(graph: Graph) -> Iterator[tuple[End, int]]:
    """Each end at the host, with each tensor that it moves."""
    transfers = [transfer for sequence in graph.sequences for transfer in transfers_in(sequence.body)]
    for tensor, placeholder in sorted({(transfer.tensor, transfer.placeholder) for transfer in transfers}):
        yield graph.placeholders[placeholder], tensor


def tensor_colour(tensor: int) -> str:
    """The colour of a tensor, by its number."""
    return _PALETTE[tensor % len(_PALETTE)]


def fifo_colours(graph: Graph) -> dict[str, str]:
    """The colour of each FIFO, by name. FIFOs that reach no tensor go by the line that declares them."""
    colours: dict[str, str] = {}

    def spread(first: str, colour: str) -> None:
        if first not in colours:
            colours.update(dict.fromkeys(sorted(graph.linked_fifos([first])), colour))

    for end, tensor in host_ends(graph):
        spread(end.fifo, tensor_colour(tensor))
    spare = cycle(_PALETTE[len(graph.tensors) :] or _PALETTE)
    by_line: dict[object, str] = {}
    for name, fifo in graph.fifos.items():
        if name not in colours:
            spread(name, by_line.get(fifo.loc) or by_line.setdefault(fifo.loc, next(spare)))
    return colours
