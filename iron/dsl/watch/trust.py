"""The libraries that are known to compute from their arguments alone, or only to print.

Their code is not searched, and their own caches are not watched. What is passed to them is. Python code from anywhere
else is searched like the user's, and compiled code from anywhere else is refused.
"""

from functools import lru_cache

from iron.ir.diagnostics import is_users

_TRUSTED = """
    abc array base64 binascii bisect builtins cmath codecs collections collections_abc colorsys configparser contextlib
    copy copyreg dataclasses datetime decimal enum fnmatch fractions functools graphlib hashlib heapq itertools json
    keyword math numbers operator pathlib pickle re reprlib statistics string struct textwrap types typing unicodedata
    weakref weakrefset zlib blake2 md5 sha1 sha2 sha256 sha3 sha512
    attr attrs iron ml_dtypes msgspec numpy typing_extensions
    linecache logging pdb pprint pytest traceback warnings py_warnings
    numpy.Generator argparse.Namespace contextvars.copy_context inspect.signature io.BytesIO io.StringIO
    sys.exit sys.getsizeof sys.intern time.sleep posix.cpu_count posix.fspath posix.getpid posix._path_normpath
    nt.cpu_count nt.fspath nt.getpid nt._path_normpath
"""
_EXCEPT = """
    builtins.input builtins.__import__ codecs.open decimal.getcontext decimal.setcontext
    logging.LogRecord logging.makeLogRecord weakref.finalize
    numpy.random numpy.ctypeslib numpy.fromfile numpy.memmap numpy.open_memmap
    numpy.save numpy.savetxt numpy.savez numpy.savez_compressed numpy.seterr numpy.set_printoptions numpy.setbufsize
"""
_VERDICTS = dict.fromkeys(_TRUSTED.split(), True) | dict.fromkeys(_EXCEPT.split(), False)

_FILE_METHODS = """
    open read_bytes read_text write_bytes write_text touch unlink mkdir rmdir rename symlink_to hardlink_to chmod
    stat lstat exists is_file is_dir is_symlink readlink iterdir glob rglob walk
"""
OUTSIDE_METHODS = {
    "datetime.date": frozenset({"today", "now", "utcnow"}),
    "pathlib.Path": frozenset(_FILE_METHODS.split()),
    "statistics.NormalDist": frozenset({"samples"}),
}
"""The methods of trusted classes that reach outside Python."""

SEEDED = frozenset(
    {"random.Random", "numpy.default_rng", "numpy.RandomState", "numpy.PCG64", "numpy.MT19937", "numpy.Philox"}
)
"""Makers of random generators, which are harmless when they are given a seed."""
FILE_READERS = frozenset({"numpy.load", "numpy.loadtxt", "numpy.genfromtxt", "numpy.fromregex"})
"""They give the same on every trip, unless the block also has one of `FILE_WRITERS`, as an attribute or a mode."""
FILE_WRITERS = frozenset({"tofile", "dump", "r+", "w+", "readwrite"})
LEADS_ANYWHERE = frozenset({"f_globals", "f_locals", "f_builtins", "__subclasses__"})
"""Attributes that give objects which the search has no other way to."""
IMPORTERS = frozenset({"importlib.import_module", "builtins.__import__"})
REFLECTIVE = frozenset(
    {
        *("builtins.getattr", "builtins.setattr", "builtins.delattr", "builtins.vars", "builtins.dir"),
        *("operator.attrgetter", "operator.methodcaller", "copy.copy", "copy.deepcopy", "copy.replace"),
        *("dataclasses.asdict", "dataclasses.astuple", "dataclasses.replace", "pickle.dumps"),
    }
)
"""What reaches attributes that the code does not name."""
EVALUATING = frozenset({"builtins.eval", "builtins.exec", "builtins.globals", "builtins.locals", "builtins.vars"})
"""What reaches variables that the code does not name."""


@lru_cache(maxsize=4096)
def short_name(module: str | None, name: str) -> str:
    """A package and a name in it, as the tables above spell them. `_operator` counts as `operator`."""
    return f"{_package(str(module))}.{name}"


def _package(module: str) -> str:
    return module.partition(".")[0].lstrip("_")


@lru_cache(maxsize=4096)
def is_trusted(module: str | None, name: str = "", filename: str | None = None) -> bool:
    """Whether something of that name in a module is trusted. A file of the user's is not, whatever it is called."""
    if module is None or is_users_file(filename):
        return False
    package, submodule = _package(module), [*module.split("."), ""][1]
    for key in (f"{package}.{name}", f"{package}.{submodule}", package):
        if key in _VERDICTS:
            return _VERDICTS[key]
    return False


def is_users_file(filename: str | None) -> bool:
    """Whether code comes from neither Python itself nor an installed package."""
    return filename is not None and is_users(filename) and not filename.startswith("<frozen ")
