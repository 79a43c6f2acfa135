"""Quantities for people to read."""

_PREFIXES = {-3: "n", -2: "u", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T"}


def si(value: float, unit: str) -> str:
    """Three significant digits, which is more than any estimate deserves."""
    rounded = float(f"{value:.3g}")
    usable = [power for power in _PREFIXES if (power <= 0 if unit == "s" else power >= 0)]
    power = max((power for power in usable if rounded >= float(f"1e{3 * power}")), default=0)
    return f"{rounded / 1000**power:g} {_PREFIXES[power]}{unit}"


def percent(share: float) -> str:
    """A share as a whole percentage."""
    return f"{share:.0%}"


def shortened(text: str, most: int) -> str:
    """A text of at most so many characters, with its middle left out if need be."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"
