"""Where results that are slow to make are kept between runs."""

import os
from pathlib import Path


def cache_directory() -> Path:
    """`IRON_CACHE`, or else `iron` in the user's cache directory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "iron")
    return Path(os.environ.get("IRON_CACHE") or default).absolute()
