"""Rendering templates, and making users' names safe to put in them."""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Environment

_PACKAGE = Path(__file__).parent.parent


@cache
def _environment() -> "Environment":
    import jinja2

    environment = jinja2.Environment(
        # Inside the package when installed from a wheel, and beside it in a checkout.
        loader=jinja2.FileSystemLoader([_PACKAGE / "templates", _PACKAGE.parent / "templates"]),
        bytecode_cache=jinja2.FileSystemBytecodeCache(),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(["html.j2", "svg.j2"]),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["quoted"] = quoted
    return environment


def render(template: str, **values: object) -> str:
    """A template of `templates/`, filled in. Using a name that is not given is an error."""
    return _environment().get_template(template).render(values)


def quoted(text: str) -> str:
    """An MLIR string literal."""
    pieces = []
    for byte in text.encode():
        is_plain = 32 <= byte < 127 and chr(byte) not in '"\\'
        pieces.append(chr(byte) if is_plain else f"\\{byte:02X}")
    return '"' + "".join(pieces) + '"'


def one_line(text: str) -> str:
    """Text for a `//` comment, which it cannot end or continue."""
    return re.sub(r"[^ -~]|\\|\?(?=\?)", "_", text)


class Identifiers:
    """Distinct names that MLIR and C++ both take, as close as may be to what the user wrote."""

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)

    def new(self, wanted: str) -> str:
        name = base = re.sub(r"^(?=\d|$)", "n", re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_"))
        number = 1
        while name in self._taken:
            number += 1
            name = f"{base}_{number}"
        self._taken.add(name)
        return name
