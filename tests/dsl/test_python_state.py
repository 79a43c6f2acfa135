"""Python state that a traced block can reach. A block that changes it is refused; one that only reads it works.

Each case is some set-up, then `=>`, then the statements of a block that leave a number in `v`. It is run as plain
Python and as a core. `;;` starts a new line.
"""

import builtins
import contextlib
import importlib
import linecache
import sys
import textwrap
import types

import numpy as np
import pytest
from support import I32, one_core, refused

import iron
from iron import Design, ObjectFifo, core, runtime_sequence

X = np.arange(4, dtype=I32)
MODULES = """
    abc argparse array collections configparser contextlib contextvars copy ctypes dataclasses datetime decimal enum
    fractions functools hashlib heapq importlib io itertools json logging math mmap operator os pathlib queue random re
    secrets statistics struct sys tempfile threading time types typing uuid warnings weakref
"""

CHANGES = """
# Variables.
k = 0 => k += 1; v = k
k = 0 => v = (k := k + 1)
k = 0 => v = [k := k + 1 for _ in "a"][0]
k = 0 => v = [k for _ in "a"][0]; k = 5
k = 0 => v = (lambda: k)(); k = 5
k = 0 => [k for k in "a"]; v = k; k = 5
k = 0 => s = [[k for k in "ab" if k] for j, k in ["ab"]]; v = k + len(s); k = 5
k = 0 => [k := 3 for _ in ""]; v = k; k = 5
k = [0] => k = [k + 1 for k in k]; v = k[0]
k = 0.0 => v = math.copysign(1, k); k = -0.0
k = 1 => v = k is True; k = True
pass => try: k += 1;; except NameError: k = 0;; v = k
k = 0 => try: raise KeyError;; except KeyError: v = k;; k = 3
k = 0 => with contextlib.suppress(KeyError): k = {}[0];; v = k; k = 3
k = 0;; def f(): SHARED k; k += 1; return k => v = f()
k = 0;; def f(): return k => v = f(); k = 7
k = 0 => def f(): SHARED k; k += 1;; f(); v = k
def f(): global G; G += 1; return G => v = f()
def f(): globals()["G"] += 1; return G => v = f()
def f(): globals()["new"] = globals().get("new", 0) + 1; return globals()["new"] => v = f()
def f(): pass => f.__globals__["G"] += 1; v = f.__globals__["G"]
pass => exec("G += 1", globals()); v = eval("G")
s = [0]; text = "s.append(1) or len(s)" => v = eval(text, {"s": s})
pass => v = eval("time.perf_counter_ns() % 1000")
def make():;;  n = 0;;  def f(): nonlocal n; n += 1; return n;;  return f;; f = make() => v = f()
c = types.CellType(0) => c.cell_contents += 1; v = c.cell_contents
pass => g = (n for n in "a").gi_frame.f_globals; g["G"] += 1; v = g["G"]
# Containers.
c = configparser.ConfigParser(); c["a"] = {"n": "3"}; s = c["a"] => v = s.getint("n"); s["n"] = str(v + 1)
e = OSError(0, "a") => e.errno += 1; v = e.errno
s = [] => s.append(1); v = len(s)
s = [1, 2, 3, 4] => v = s.pop()
s = [1, 2] => s.reverse(); v = s[0]
s = ([],) => s[0].append(1); v = len(s[0])
s = {"a": {"b": [0]}} => s["a"]["b"][0] += 1; v = s["a"]["b"][0]
s = {1: 1, 2: 2} => v = next(iter(s)); s[v] = s.pop(v)
s = set() => s.add(len(s)); v = len(s)
s = collections.deque([1, 2, 3]) => s.rotate(); v = s[0]
s = collections.OrderedDict(a=1, b=2) => s.move_to_end(next(iter(s))); v = next(iter(s.values()))
s = collections.defaultdict(int) => v = len(s); s[v]
s = collections.Counter() => s.update("a"); v = s["a"]
s = collections.UserDict(k=0) => s["k"] += 1; v = s["k"]
s = collections.UserList() => s.append(0); v = len(s)
s = collections.ChainMap({"k": 0}) => s["k"] += 1; v = s["k"]
s = collections.namedtuple("P", "items")([]) => s.items.append(0); v = len(s.items)
s = [4, 3, 2, 1] => heapq.heapify(s); v = heapq.heappop(s)
s = bytearray(1) => s[0] += 1; v = s[0]
s = memoryview(bytearray(1)) => s[0] += 1; v = s[0]
s = array.array("i", [0]) => s[0] += 1; v = s[0]
s = types.MappingProxyType({"k": []}) => s["k"].append(1); v = len(s["k"])
s = {"k": []}.values() => next(iter(s)).append(1); v = len(next(iter(s)))
s = slice([], None) => s.start.append(1); v = len(s.start)
s = ValueError([]) => s.args[0].append(1); v = len(s.args[0])
s = queue.Queue() => s.put(1); v = s.qsize()
s = queue.SimpleQueue() => s.put(1); v = s.qsize()
s = list(range(100_000)) => s[-1] += 1; v = s[-1]
pop = [1, 2, 3, 4].pop => v = pop()
grow = [].__iadd__ => v = len(grow([1]))
f = functools.partial(list.pop, [1, 2, 3, 4]) => v = f()
f = operator.methodcaller("pop"); s = [1, 2, 3, 4] => v = f(s)
# Arrays.
a = np.zeros(1, int) => a += 1; v = a[0]
a = np.zeros(300_000, int) => a[-1] += 1; v = a[-1]
a = np.zeros(300_000, int) => np.add(a, 1, out=a); v = a[0]
a = np.zeros(300_000, int) => np.add.at(a, [0], 1); v = a[0]
a = np.zeros(300_000, int) => a.flat[0] += 1; v = a[0]
a = np.zeros(300_000, int) => a.setflags(write=True); a[0] += 1; v = a[0]
a = np.zeros(300_000, int) => memoryview(a)[0] += 1; v = a[0]
a = np.zeros(300_000, int) => try: a[0] += 1;; except Exception: pass;; v = a[0]
a = np.zeros(300_000, int) => try: a[0] += 1;; except KeyError: pass;; except: pass;; v = a[0]
a = np.zeros(300_000, int) => with contextlib.suppress(ValueError): a[0] += 1;; v = a[0]
a = np.zeros(300_000, int) => try: a[0] += 1;; finally: v = a[0]
a = np.zeros(300_000, int); b = a[:2] => b[0] += 1; v = a[0]
a = np.zeros(300_000, int)[:1] => a.base[5] += 1; v = a.base[5]
a = np.zeros(300_000, int); m = memoryview(a) => m[0] += 1; v = a[0]
a = np.lib.stride_tricks.as_strided(np.zeros(9999, int), (9999,), (8,)) => a[0] += 1; v = a[0]
a = np.arange(9999) => a.sort(); a[:] = a[::-1] + 1; v = a[0]
a = np.empty(1, object); a[0] = [] => a[0].append(1); v = len(a[0])
a = np.zeros(2, "i4,i4")[0] => a["f0"] += 1; v = a["f0"]
a = np.ma.array([1, 2, 3, 4, 5], mask=False) => a[a.argmax()] = np.ma.masked; v = a.count()
a = np.arange(9).flat => v = next(a)
a = np.nditer(np.arange(9)) => v = a[0]; a.iternext()
f = np.frompyfunc([1, 2, 3, 4].pop, 1, 1) => v = f(0)
s = []; f = np.vectorize(lambda a: s.append(a) or len(s)) => v = f(0)
a = np.zeros(9999, int) => a.flags["WRITEABLE"] = True; a[0] += 1; v = a[0]
a = np.zeros(9999, int) => b = np.require(a, requirements="W"); b[0] += 1; v = b[0]
a = np.zeros(9999, int) => getattr(np.add, "at")(a, [0], 1); v = a[0]
a = np.zeros(3, [("a", object)]); a["a"][0] = [] => a["a"][0].append(1); v = len(a["a"][0])
d = np.dtype([("a", "i4")]) => d.names = (d.names[0] + "a",); v = len(d.names[0])
# Attributes.
pass => np.ptp.k = getattr(np.ptp, "k", 0) + 1; v = np.ptp.k
pass => log = logging.getLogger("counted"); log.setLevel(log.level + 1); v = log.level
class K: pass;; class L(K): n = 0 => c = K.__subclasses__()[0]; c.n += 1; v = c.n
class K: n = 0;; T = list[K] => c = typing.get_args(T)[0]; c.n += 1; v = c.n
class K(abc.ABC): pass => v = issubclass(int, K); K.register(int)
o = types.SimpleNamespace(k=0) => o.k += 1; v = o.k
o = argparse.Namespace(k=0) => o.k += 1; v = o.k
o = types.SimpleNamespace() => v = hasattr(o, "k"); o.k = 1
o = types.SimpleNamespace(k=0) => v = hasattr(o, "k"); vars(o).pop("k", 0)
o = types.SimpleNamespace(s=[]) => getattr(o, "s").append(1); v = len(getattr(o, "s"))
o = types.SimpleNamespace(s1=[]) => s = getattr(o, f"s{1}"); s.append(1); v = len(s)
o = types.SimpleNamespace(s=[]) => s = copy.copy(o).s; s.append(1); v = len(s)
o = types.SimpleNamespace(s=[]) => (s,) = o.__dict__.values(); s.append(1); v = len(s)
o = types.SimpleNamespace(s=[]); f = operator.attrgetter("s") => f(o).append(1); v = len(f(o))
o = types.SimpleNamespace(s=[]) => match o:;;  case types.SimpleNamespace(s=t): t.append(1); v = len(t)
m = types.ModuleType("m"); m.k = 0 => m.k += 1; v = m.k
m = types.ModuleType("m"); m.s = [] => m.s.append(1); v = len(m.s)
m = types.ModuleType("m"); s = []; m.__getattr__ = lambda name: s.append(1) or len(s) => v = m.k
pass => import counters; counters.k += 1; v = counters.k
pass => from counters import bump; v = bump()
pass => v = importlib.import_module("counters").bump()
pass => v = __import__("counters").bump()
import counters => v = sys.modules["counters"].bump()
os.environ["IRON_TEST"] = "" => os.environ["IRON_TEST"] += "a"; v = len(os.getenv("IRON_TEST"))
class K: n = 0 => K.n += 1; v = K.n
class K: n = 0;; o = K() => type(o).n += 1; v = o.n
class K: s = [];; class L(K): pass;; o = L() => o.s.append(1); v = len(o.s)
class K: n = 1;; class L: n = 2;; o = K() => v = o.n; o.__class__ = L
K = types.new_class("K"); K.n = 0 => K.n += 1; v = K.n
class K: __slots__ = ("n",);; o = K(); o.n = 0 => o.n += 1; v = o.n
class K: __slots__ = "__n";; class L(K): __slots__ = ();; o = L(); o._K__n = 0 => o._K__n += 1; v = o._K__n
class K(list): n = 0;; o = K() => o.n += 1; v = o.n
class K(int): n = 0;; o = K() => o.n += 1; v = o.n
class K(dict): __getattr__ = dict.get;; o = K(s=[]) => o.s.append(1); v = len(o.s)
class K(enum.Enum): A = [] => K.A.value.append(1); v = len(K.A.value)
class K(enum.Enum): A = 1;; K.A.n = 0 => K["A"].n += 1; v = K["A"].n
@dataclasses.dataclass(frozen=True);; class K: s: list;; o = K([]) => o.s.append(1); v = len(o.s)
@dataclasses.dataclass(frozen=True);; class K: n: int;; o = K(0) => object.__setattr__(o, "n", o.n + 1); v = o.n
@dataclasses.dataclass;; class K: n: int = dataclasses.field(default_factory=itertools.count().__next__) => v = K().n
o = threading.local(); o.k = 0 => o.k += 1; v = o.k
class K: n = 0;; o = K(); r = weakref.ref(o) => r().n += 1; v = r().n
class K: n = 0;; o = K(); r = weakref.proxy(o) => r.n += 1; v = r.n
o = logging.Logger("own") => o.setLevel(o.level + 1); v = o.level
o = Design.current(); o.k = 0 => o.k += 1; v = o.k
Design.current().s = [] => Design.current().s.append(1); v = len(Design.current().s)
# Functions and methods.
def f(s=[]): s.append(1); return len(s) => v = f()
def f(*, s=[]): s.append(1); return len(s) => v = f()
def f(n=0): f.__defaults__ = (n + 1,); return n => v = f()
def f(): f.n += 1; return f.n;; f.n = 0 => v = f()
s = []; fs = {"a": [lambda: s.append(1) or len(s)]} => v = fs["a"][0]()
s = [];; @functools.wraps(math.floor);; def f(): s.append(1); return len(s) => v = f()
s = [];; @contextlib.contextmanager;; def f(): s.append(1); yield len(s) => with f() as v: pass
s = [];; @functools.singledispatch;; def f(a): pass;; f.register(int, lambda a: s.append(a) or len(s)) => v = f(1)
s = [];; class K:;;  def f(self): s.append(1); return len(s);; o = K() => v = o.f()
s = [];; class K:;;  def f(self): s.append(1); return len(s);; f = K().f => v = f()
s = [];; class K:;;  def f1(self): s.append(1); return len(s);; o = K() => v = getattr(o, f"f1{''}")()
s = [];; class K: n = property(lambda self: s.append(1) or len(s));; o = K() => v = o.n
s = [];; class K: f = staticmethod(lambda: s.append(1) or len(s)) => v = K.f()
s = [];; class K: __call__ = lambda self: s.append(1) or len(s);; o = K() => v = o()
s = [];; class K: __len__ = lambda self: s.append(1) or len(s);; o = K() => v = len(o)
s = [];; class K: __getattr__ = lambda self, name: s.append(1) or len(s);; o = K() => v = o.n
s = [];; class K: __repr__ = lambda self: s.append("a") or "".join(s);; o = K() => v = len(f"{o}")
s = [];; class K: __get__ = lambda *_: s.append(1) or len(s);; class L: n = K();; o = L() => v = o.n
s = [];; class K:;;  def __init__(self): s.append(1); self.n = len(s) => v = K().n
s = [];; class K:;;  def __init__(self): s.append(1); self.n = len(s);; o = K() => v = type(o)().n
s = [];; class K:;;  def __init__(self): s.append(1); self.n = len(s);;  new = classmethod(lambda c: c()) => v = K.new().n
s = [];; class M(type): __call__ = lambda cls: s.append(1) or len(s);; class K(metaclass=M): pass => v = K()
s = [];; class K: f = lambda self: s.append(1) or len(s);; class L(K):;;  def g(self): return super().f();; o = L() => v = o.g()
class K:;;  n = 0;;  def f(self): __class__.n += 1; return __class__.n;; o = K() => v = o.f()
class K:;;  n = 0;;  def write(self, text): self.n += 1;; o = K() => print(file=o); v = o.n
s = [];; class K: max = lambda self, **_: s.append(1) or len(s);; o = K() => v = np.amax(o)
s = [];; class K: read = lambda self: s.append(1) or str(len(s));; o = K() => v = json.load(o)
s = [];; class K: n = property(lambda self: s.append(1) or len(s));; o = K() => v = "{0.n}".format(o)
s = [];; class K: step = lambda self: s.append(1) or len(s);; o = K() => v = getattr(o, "STEP".lower())()
def f(): pass => f.__name__ += "a"; v = len(f.__name__)
def f(a: 0): pass => f.__annotations__["a"] += 1; v = f.__annotations__["a"]
s = [];; class K: n = property(lambda self: s.append(1) or len(s));; o = K() => v = "{o.n}".format_map({"o": o})
s = [];; class K: __match_args__ = ("n",); n = property(lambda self: s.append(1) or len(s));; o = K() => match o:;;  case K(v): pass
s = [];; class K:;;  def __init__(self): s.append(1); self.n = len(s);; class L(K):;;  def __init__(self): super().__init__() => v = L().n
s = [];; class K:;;  def __init__(self): s.append(1);; class L:;;  def __init__(self): K.__init__(self) => L(); v = len(s)
s = []; d = json.JSONDecoder(parse_int=lambda text: s.append(1) or len(s)) => v = d.decode("1")
# Caches.
f = functools.cache(lambda: []) => f().append(1); v = len(f())
f = functools.lru_cache(lambda n: np.zeros(n, int)); f(2) => f(2)[0] += 1; v = f(2)[0]
f = functools.lru_cache(typed=True)(lambda a, n: {"k": n}) => f(1, n=2)["k"] += 1; v = f(1, n=2)["k"]
f = functools.cache(lambda: itertools.count()) => v = next(f())
f = functools.lru_cache(0)(itertools.count().__next__) => v = f()
f = functools.cache(lambda: 0) => f(); v = f.cache_info().hits
def make():;;  s = [];;  return lambda: s.append(1) or len(s);; f = functools.cache(make) => v = f()()
class K: s = functools.cached_property(lambda self: []);; o = K() => o.s.append(1); v = len(o.s)
class K: n = functools.cached_property(lambda self: 0);; o = K() => o.n += 1; v = o.n
s = [0]; f = functools.cache(lambda: s) => f()[0] += 1; v = f()[0]
s = [0]; f = functools.cache(lambda: (time.time(), s)[1]) => f()[0] += 1; v = f()[0]
class K: n = 0;; f = functools.cache(lambda: K) => f().n += 1; v = f().n
f = functools.cache(lambda: lambda o: o.s.append(1) or len(o.s)); o = argparse.Namespace(s=[]) => v = f()(o)
s = []; f = functools.cache(lambda: s.append(1)) => v = len(s); f()
s = []; f = functools.lru_cache(1)(lambda n: s.append(1) or len(s)) => f(0); v = f(1)
s = []; f = functools.cache(lambda: s.append(1) or len(s)) => f.cache_clear(); v = f()
s = []; f = functools.cache(lambda: s.append(1) or len(s)) => v = f.__wrapped__()
# Iterators.
it = iter([1, 2, 3, 4]) => v = next(it)
it = iter(range(9)) => for v in it: break
o = types.SimpleNamespace(it=iter("abcd")) => v = ord(next(o.it))
s = {"it": itertools.cycle([1, 2])} => v = next(s["it"])
it = itertools.count();; def f(): return next(it) => v = f()
f = itertools.count().__next__ => v = f()
f = functools.partial(next, itertools.count()) => v = f()
it = itertools.chain([0, 0, 0], [9]) => v = next(it)
it = (n * n for n in range(9)) => v = next(it)
def g():;;  while True: yield 1; yield 2;; it = g() => v = it.send(None)
it = enumerate(zip("abcd", "efgh")) => v = next(it)[0]
it = re.finditer("a", "aaaa") => v = next(it).start()
class K:;;  n = 0;;  def __next__(self): self.n += 1; return self.n;; it = K() => v = next(it)
# State in compiled code, and the world outside.
pass => v = random.randint(0, 99)
from random import random as draw => v = draw() * 99
pass => v = random.Random().random() * 99
r = random.Random(1) => v = r.random() * 99
r = random.SystemRandom() => v = r.random() * 99
pass => v = np.random.randint(99)
pass => v = np.random.default_rng().integers(99)
seed = None => v = np.random.default_rng(seed).integers(99)
def f(seed=None): return random.Random(seed).random() * 99 => v = f()
pass => v = np.random.RandomState().randint(99)
pass => r = random.Random(1); r.seed(); v = r.random() * 99
pass => v = np.random.Generator(np.random.PCG64()).integers(99)
o = argparse.Namespace(rng=np.random.default_rng(0)) => v = o.rng.integers(99)
r = [np.random.RandomState(0)] => v = r[0].randint(99)
draw = np.random.default_rng(0).normal => v = draw() * 99
name = "random" => v = getattr(np, name).randint(99)
pass => v = secrets.randbelow(99)
pass => v = os.urandom(1)[0]
pass => v = uuid.uuid4().int % 99
pass => v = time.time_ns() % 99
def f(clock=time.perf_counter): return clock() % 1 * 99 => v = f()
pass => import time as clock; v = clock.monotonic_ns() % 99
name = "time_ns" => v = getattr(time, name)() % 99
pass => v = datetime.datetime.now().microsecond
now = datetime.datetime.now => v = now().microsecond
pass => v = statistics.NormalDist().samples(1)[0] * 99
f = io.BytesIO(b"abcd") => v = f.read(1)[0]
f = io.StringIO() => print(file=f); v = len(f.getvalue())
PATH.write_bytes(b"abcd"); f = FILES.enter_context(open(PATH, "rb")) => v = f.read(1)[0]
f = FILES.enter_context(open(PATH, "wb")) => f.write(b"a"); v = f.tell()
f = FILES.enter_context(tempfile.NamedTemporaryFile()) => f.write(b"a"); v = f.tell()
PATH.write_text("") => PATH.write_text(PATH.read_text() + "a"); v = len(PATH.read_text())
pass => with open(PATH, "a") as f: f.write("a"); v = f.tell()
m = mmap.mmap(-1, 8) => m[0] += 1; v = m[0]
c = ctypes.c_int(0) => c.value += 1; v = c.value
c = ctypes.pointer(ctypes.c_int(0)) => c[0] += 1; v = c[0]
h = hashlib.md5() => h.update(b"a"); v = h.digest()[0]
f = weakref.finalize(np.zeros, int) => v = f.alive; f()
lock = threading.Lock() => v = lock.acquire(blocking=False)
e = threading.Event() => v = e.is_set(); e.set()
c = contextvars.ContextVar("c", default=0) => c.set(c.get() + 1); v = c.get()
c = contextvars.ContextVar("c", default=[]) => c.get().append(1); v = len(c.get())
FILES.enter_context(decimal.localcontext()) => decimal.getcontext().prec += 1; v = decimal.getcontext().prec
pass => f, k = np.random.default_rng, 1; v = f().integers(9999)
pass => v = type(random.Random(0))().randint(0, 9999)
np.save(PATH, [0]) => a = np.load(f"{PATH}.npy", mmap_mode="r+"); a[0] += 1; v = a[0]
np.array([0]).dump(PATH) => a = np.load(PATH, allow_pickle=True); (a + 1).dump(PATH); v = a[0]
PATH.touch() => v = PATH.exists() and bool(PATH.rename(f"{PATH}.old"))
FILES.enter_context(contextlib.redirect_stdout(io.StringIO())) => print(); v = len(sys.stdout.getvalue())
# Changes that show only late.
s = [0] => s[0] += 1; v = s[0] // 4
o = types.SimpleNamespace(n=0);; def f(): o.n += 1; return o.n > 3 => v = f()
"""

READS = """
k = 3 => v = k; k = 3
t = 1 => t = 5; v = t
k = 1 => v = sum([k for k in range(3)]); k = 5
s = [1] => s.append(2); v = len(s); s.pop()
pass => s = []; s.append(4); it = iter(s); v = next(it)
pass => v = next(itertools.count(7)) + sum(n for n in range(3))
t = np.arange(300_000) => v = t[5] + t[1:].sum() % 7 + np.roll(t, 1)[1]
t = np.arange(300_000); t.flags.writeable = False => u = t.copy(); u[0] = 4; v = u[0]
t = np.ma.array([1, 2], mask=[0, 1]) => v = t.sum()
t = {"w": [np.ones((99, 99))] * 3} => v = t["w"][1][2, 3]
np.save(PATH, np.arange(9999)); t = np.load(f"{PATH}.npy", mmap_mode="r") => v = t[5]
np.savez(PATH, w=[4]); t = FILES.enter_context(np.load(f"{PATH}.npz")) => v = t["w"][0]
o = argparse.Namespace(k=3, rng=np.random.default_rng(), rows=iter([1]), began=time.time) => v = o.k
o = {"k": 3, "rng": np.random.default_rng(), "lock": threading.Lock(), "out": sys.stdout} => v = o["k"]
o = types.SimpleNamespace(w0=3) => v = getattr(o, f"w{0}") + len(vars(o))
name = "maximum" => v = getattr(np, name)(2, 3)
text = "math.gcd(4, 6)" => v = eval(text)
@dataclasses.dataclass;; class K: n: int; rows: object;; o = K(3, iter([])) => v = o.n
@dataclasses.dataclass(frozen=True, slots=True);; class K: n: int = 3;; o = K() => v = dataclasses.replace(o, n=4).n
@dataclasses.dataclass;; class K: n: int = 3;; o = K() => v = dataclasses.asdict(o)["n"] + copy.deepcopy(o).n; print(o)
class K(typing.NamedTuple): n: int;; o = K(3) => v = o._replace(n=4).n + K(1).n
class K(enum.IntEnum): A = 3 => v = K.A + K(3).value + len(K["A"].name) + len(list(K))
class K(enum.Flag): A = 1; B = 2 => v = (K.A | K.B).value + (~K.A).value
class K(abc.ABC, typing.Generic[typing.AnyStr]): n = 3;; o = K() => v = K[str]().n + isinstance(o, collections.abc.Sized)
class K:;;  def __init__(self): self.w = np.random.rand(9);;  def f(self): return self.w.size;; o = K() => v = o.f()
class K:;;  n = 3;;  def __init__(self): time.time();;  def save(self): open(PATH) => v = K.n
class K: f = lambda self: 3;; class L(K):;;  def __init__(self): time.time();;  def f(self): return super().f();; o = L() => v = o.f()
class K: n = functools.cached_property(lambda self: np.arange(4));; o = K() => v = o.n[3]
class K(dict):;;  def __init__(self): super().__init__(n=1);; class L:;;  def __init__(self): self.n = time.time() > 0;; o = L() => v = K()["n"] + o.n
np.save(PATH, [4]) => v = np.load(f"{PATH}.npy")[0]; logging.getLogger(f"{PATH}").warning("loaded")
f = functools.lru_cache(lambda n: n + 1) => v = f(2)
f = functools.lru_cache(1)(lambda n, m=0: [np.arange(n), {"m": m}]); f(9) => v = f(3)[0][2] + f(4, m=1)[1]["m"]
f = functools.cache(lambda n: 1 if n < 2 else f(n - 1) + f(n - 2)) => v = f(20)
class K: f = functools.cache(lambda self, n: np.ones(n));; o = K() => v = o.f(3).sum()
@functools.singledispatch;; def f(a): return 3 => v = f(1.5)
@contextlib.contextmanager;; def f(): yield 3 => with f() as v, np.errstate(all="ignore"): pass
f = functools.partial(max, 2) => v = f(3) + functools.reduce(operator.mul, [1, 2])
pass => print("trip", file=sys.stderr, flush=True); sys.stdout.write(""); v = 1
log = logging.getLogger("design") => log.warning("%s", PATH); log.info("a"); logging.debug("b"); v = 1
log = FILES.enter_context(open(PATH, "w")) => print("traced", file=log); log.write("a"); v = 1
pass => with warnings.catch_warnings(record=True): warnings.warn("a");; v = 1
pass => import colorsys; from fractions import Fraction; v = int(Fraction(7, 2)) + colorsys.ONE_THIRD * 3
pass => import counters; v = counters.k
def f():;;  import numpy.polynomial as p;;  return p.Polynomial([1, 2])(3) => v = f()
pass => v = importlib.import_module("math").isqrt(9) + np.fft.fft([1, 1]).real[0]
pass => try: import no_such_module as v;; except ImportError: v = 2
name = "abs" => v = getattr(np, name)(random.Random(1).random() * 99)
c = configparser.ConfigParser(); c["a"] = {"n": "3"} => v = c.getint("a", "n") + int(c["a"]["n"])
seed = 3 => v = random.Random(~seed).randint(0, 99) + np.random.default_rng([seed, 1]).integers(99)
pass => v = np.random.default_rng(0).integers(99) + random.Random(1).randint(0, 9)
pass => v = len(os.environ.get("NO_SUCH", "ab") + os.getenv("NO_SUCH", "c") + os.path.join("a", "b") + PATH.suffix)
p = re.compile("a+") => v = len(p.match("aab")[0]) + len(re.findall("b", "bb")) + json.loads("[1]")[0]
s = struct.Struct("i"); d = decimal.Decimal(2) => v = s.size + int(d * 2) + np.iinfo(np.int8).max + np.finfo("f4").bits
lock = threading.RLock() => with lock: v = 1
c = contextvars.ContextVar("c", default=3) => v = c.get()
s = collections.defaultdict(int, a=3); t = collections.deque([1]) => v = s["a"] + t[0] + collections.Counter("aa")["a"]
pass => f = io.StringIO(); print("a", file=f); v = len(f.getvalue())
pass => v = Design.current().rows + statistics.mean([1, 3])
"""

LOOP = "for i in iron.range(4):\n{block}\n    y[i] = int(v)"
BRANCH = "y[:] = 0\nwith iron.when(x[1] > 0):\n{block}\n    y[:] = int(v)"


def cases(table):
    return [line for line in table.strip().splitlines() if not line.startswith("#")]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a case, in a function or as the top level of a module, as a core or as plain Python."""
    (tmp_path / "counters.py").write_text("k = 0\ndef bump():\n    global k\n    k += 1\n    return k\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("IRON_TEST", "")
    plain = types.SimpleNamespace(range=builtins.range, when=contextlib.nullcontext)

    def run(case, form, top_level, traced=True):
        setup, block = (part.replace(";; ", "\n") for part in case.split(" => "))
        source = f"{setup}\n{form.format(block=textwrap.indent(block, '    '))}\n"
        source = source.replace("SHARED", "global" if top_level else "nonlocal")
        if not top_level:
            source = f"def body(x, y):\n{textwrap.indent(source, '    ')}body(x, y)\n"
        monkeypatch.setitem(linecache.cache, "case.py", (0, None, source.splitlines(keepends=True), "case.py"))
        sys.modules.pop("counters", None)
        names = {name: importlib.import_module(name) for name in MODULES.split()}
        names |= {"np": np, "iron": iron if traced else plain, "Design": Design, "G": 0, "PATH": tmp_path / "file"}

        def body(x, y):
            with contextlib.ExitStack() as files:
                exec(compile(source, "case.py", "exec"), names | {"x": x, "y": y, "FILES": files, "__name__": __name__})

        if traced:
            return one_core(body, X).tolist()
        with Design("plain"):
            body(X, result := np.zeros_like(X))
        return result.tolist()

    yield run
    sys.modules.pop("counters", None)


@pytest.mark.parametrize("case", cases(CHANGES))
def test_a_loop_that_changes_state_is_refused_inside_it(run, case):
    assert len(set(run(case, LOOP, top_level=False, traced=False))) > 1 or "time" in case
    for top_level in (False, True):
        with pytest.raises(iron.DesignError, match="whose body Python runs exactly once") as caught:
            run(case, LOOP, top_level)
        assert caught.value.at.file == "case.py"
        assert "iron.range(4)" not in linecache.getline(*caught.value.at)
        assert sys.getprofile() is None


@pytest.mark.parametrize("case", cases(READS))
def test_a_block_that_only_reads_state_does_what_python_does(run, case):
    for form, top_level in ((LOOP, False), (BRANCH, True)):
        assert run(case, form, top_level) == run(case, form, top_level, traced=False)


@pytest.mark.parametrize("top_level", [False, True])
@pytest.mark.parametrize(
    "start", ["with iron.when(x[0] > 0):", "for _ in iron.range(x[0]):", "with contextlib.ExitStack() as stack:"]
)
@pytest.mark.parametrize(
    ("case", "later"),
    [
        ("k = 1 => k = 2", "y[:] = k"),
        ("k = 1; f = lambda: k => k = 2", "y[:] = f()"),
        ("k = 1; g = (k for _ in 'a') => k = 2", "y[:] = next(g)"),
        ("k = 1 => k = 2", "y[:] = eval('k')"),
        ("k = 1 => k = 2", "try: k = {}[0]\nexcept KeyError: y[:] = k"),
        ("k = 1 => del k", "y[:] = k"),
        ("k = 1;; def f(): SHARED k; k = 2 => f()", "y[:] = k"),
        ("pass => k = 2", "try: y[:] = k\nexcept NameError: y[:] = 1"),
        ("part = x[:2]; f = lambda: part => part = x[2:]", "y[:] = f()[0]"),
        ("s = [] => s.append(1)", "y[:] = len(s)"),
        ("a = np.ones(99_999, np.int32) => a[0] = 2", "y[:] = a[0]"),
        ("random.seed(0) => random.random()", "y[:] = random.randint(0, 9)"),
        ("s = []; f = functools.cache(lambda: s.append(1)) => f()", "y[:] = len(s)"),
        ("class K: n = 1 => K.n = 2", "y[:] = K.n"),
    ],
)
def test_a_change_that_is_read_only_after_a_block_that_may_not_run_is_refused(run, case, later, start, top_level):
    entry = "\n    stack.enter_context(iron.when(x[0] > 0))" if "stack" in start else ""
    with pytest.raises(iron.DesignError, match="whose body Python runs exactly once"):
        run(case, f"{start}{entry}\n{{block}}\n" + later.replace("{}", "{{}}"), top_level)


@pytest.mark.parametrize(
    "case",
    [
        "calls = []; f = functools.cache(lambda n: calls.append(n) or len(calls)) => v = f(1) + f(2)",
        "f = functools.cache(lambda seed: np.random.default_rng(seed).integers(99, size=4)) => v = f(1)[0]",
        "PATH.write_text('[3]'); f = functools.lru_cache(lambda: json.loads(PATH.read_text())) => v = f()[0]",
    ],
)
def test_a_cached_function_may_do_anything_once_in_a_loop_that_is_sure_to_run(run, case):
    assert run(case, LOOP, False) == run(case, LOOP, False, traced=False)


def test_a_helper_cannot_choose_a_value_for_its_caller():
    def body(x, y):
        scale = 1

        def choose():
            nonlocal scale
            with iron.when(x[0] > 1000):
                scale = 2  # here

        choose()
        y[:] = x * scale

    with refused("'scale'"):
        one_core(body, X)


def test_an_assignment_in_a_branch_hides_no_earlier_change():
    def two_branches(x, y):
        found = False
        with iron.when(x[0] > 5):
            found = True  # here
        with iron.when(x[1] > 5):
            found = True
        y[:] = found

    def branch_in_a_loop(x, y):
        k = 0
        for i in iron.range(4):
            with iron.when(x[i] > 5):
                k = 0  # here
            y[i] = k
            k = 5

    for body in (two_branches, branch_in_a_loop):
        with refused("Python variable", "is changed"):
            one_core(body, X)


def test_a_refused_block_stays_refused_if_its_error_is_caught():
    def body(x, y):
        y[:], k = 0, 0
        with contextlib.suppress(Exception):
            for i in iron.range(4):
                k += 1  # here
                y[i] = k

    with refused("'k'"):
        one_core(body, X)


def test_a_branch_ends_in_the_function_that_starts_it():
    def enter(stack, condition):
        stack.enter_context(iron.when(condition))  # here

    def body(x, y):
        with contextlib.ExitStack() as stack:
            enter(stack, x[0] > 0)

    with refused("another function"):
        one_core(body, X)


def test_helpers_may_read_the_loop_variable_of_one_loop_after_another():
    def body(x, y):
        def element():
            return x[i]

        for i in iron.range(2):
            assert element().shape == ()
            y[i] = element()
        for i in iron.range(2, 4):
            y[i] = -element()

    assert one_core(body, X).tolist() == [0, 1, -2, -3]


def test_large_arrays_are_writeable_again_however_a_block_ends():
    weights, kept = np.ones(100_000, I32), []

    def reads(x, y):
        for i in iron.range(4):
            row = weights[:4]
            y[i] = iron.constant(row)[i]
        kept.append(row)

    def breaks(x, y):
        for _ in iron.range(4):
            y[:] = weights[:4]
            break  # here

    one_core(reads, X)
    with refused("`break`"):
        one_core(breaks, X)
    with refused("a NumPy array is changed"), Design("host"), runtime_sequence():
        for _ in iron.range(4):
            weights[0] = 2  # here
    assert weights.flags.writeable and kept[0].flags.writeable and weights[0] == 1


def test_a_block_does_not_read_the_large_arrays_in_its_reach():
    # Reading 8 TiB would not end, even though they are all one byte.
    weights = np.lib.stride_tricks.sliding_window_view(np.zeros(1 << 23, np.int8), 1 << 20)
    with Design("large"):
        ys = ObjectFifo("ys", (4,), I32)

        @core
        def work():
            for _ in iron.range(4):
                with ys.produce() as y:
                    y[:] = weights[0, :4]

    assert work.name == "work"


def test_an_instruction_that_is_not_known_is_refused(monkeypatch):
    monkeypatch.setattr("iron.dsl.bytecode._FAMILIAR", set())

    def body(x, y):
        for i in iron.range(4):
            y[i] = x[i]

    with pytest.raises(iron.DesignError, match="is new to it"):
        one_core(body, X)
