"""A random kernel under construction: its buffers, its text, and the proof that it is valid and exact.

Every value is an integer small enough for its dtype to hold exactly, so sums come out the same in any order. Each
statement says how large its results can be, and one that could lose exactness, anywhere in the program, is taken back.
"""

import ast
import contextlib
import dataclasses
import math
import re

# dtype: (bytes, the size up to which every integer is exact)
DTYPES = {
    "float32": (4, 2**24),
    "float16": (2, 2048),
    "int32": (4, 2**30),
    "bfloat16": (2, 256),
    "int8": (1, 127),
    "int16": (2, 32767),
    "int64": (8, 2**52),
    "float64": (8, 2**52),
    "float8_e4m3fn": (1, 16),
    "tfloat32": (4, 2**24),
    "float8_e5m2": (1, 8),
    "int4": (1, 7),
    "float4_e2m1fn": (1, 4),
    "int3": (1, 3),
    "int6": (1, 31),
    "int7": (1, 63),
    "float6_e3m2fn": (1, 8),
}
PACKED = ("int4", "float4_e2m1fn", "int3", "int6", "int7", "float6_e3m2fn")  # kept on chip only
INPUT_BOUND = 3
LARGEST_TILE = 1 << 16  # bytes; a fragment may have to pass through shared memory whole
SHARED_BUDGET = 96_000  # bytes with one stage, which leaves room for that
FRAGMENT_BUDGET = 400  # elements for each thread
TMEM_BUDGET = 256  # columns


class Invalid(Exception):
    """The statement being added would make the program invalid or inexact."""


def require(condition):
    if not condition:
        raise Invalid


def fits(bound, dtype):
    require(bound <= DTYPES[dtype][1])
    return bound


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A parameter. Its array starts `offset` elements past an aligned address, and has a `gap` after each row."""

    name: str
    shape: tuple
    dtype: str
    is_dynamic: bool = False
    gap: int = 0
    offset: int = 0

    def annotation(self):
        sizes = [f'T.dynamic("{self.name}_{d}")' if self.is_dynamic else str(n) for d, n in enumerate(self.shape)]
        shape = f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"
        if not self.gap:
            return f"T.Tensor({shape}, T.{self.dtype})"
        padded = (*self.shape[:-1], self.shape[-1] + self.gap)
        strides = tuple(math.prod(padded[d + 1 :]) for d in range(len(padded)))
        return f"T.StridedTensor({shape}, {strides}, T.{self.dtype})"


@dataclasses.dataclass(frozen=True)
class Tile:
    """An on-chip buffer, a view of one, or a block's own part of a global tensor."""

    name: str
    space: str
    shape: tuple
    dtype: str
    storage: str  # the name of the buffer that owns the elements

    def at(self, *indices):
        return f"{self.name}[{', '.join(['block'] * (self.space == 'global') + [str(i) for i in indices])}]"


@dataclasses.dataclass(frozen=True)
class Part:
    """A box within a tile. Its origins are expressions."""

    tile: Tile
    origin: tuple
    shape: tuple

    @classmethod
    def whole(cls, tile):
        return cls(tile, ("0",) * len(tile.shape), tile.shape)

    @property
    def is_whole(self):
        return self.shape == self.tile.shape

    def at(self, *indices):
        return self.tile.at(*(i if o == "0" else f"{o} + {i}" for o, i in zip(self.origin, indices, strict=True)))

    def __str__(self):
        if self.is_whole and self.tile.space != "global":
            return self.tile.name
        ends = [int(o) + n if o.isdigit() else f"{o} + {n}" for o, n in zip(self.origin, self.shape, strict=True)]
        return self.tile.at(*(f"{o}:{end}" for o, end in zip(self.origin, ends, strict=True)))


@dataclasses.dataclass(frozen=True)
class Case:
    """All that is needed to run one program."""

    text: str
    target: str
    tensors: tuple
    options: tuple

    def as_file(self):
        """A .tile file whose comments hold what its text does not."""
        remarks = [f"--arch {self.target}" + "".join(f" --option {name}" for name in self.options)]
        remarks += [f"{t.name} is {t.shape}, offset {t.offset}" for t in self.tensors if t.is_dynamic or t.offset]
        return "".join(f"# {remark}\n" for remark in remarks) + self.text

    @classmethod
    def from_file(cls, text):
        tensors = []
        for name, sizes, dtype in re.findall(r"^    (\w+): T\.\w*Tensor\((.*), T\.(\w+)\),$", text, re.MULTILINE):
            remark = re.search(rf"^# {name} is (.*), offset (\d+)$", text, re.MULTILINE)
            shape, *strides = [ast.literal_eval(remark[1])] if "dynamic" in sizes else ast.literal_eval(f"[{sizes}]")
            gap = strides[0][-2] - shape[-1] if strides and len(shape) > 1 else 0
            tensors.append(Tensor(name, shape, dtype, "dynamic" in sizes, gap, int(remark[2]) if remark else 0))
        options = tuple(re.findall(r"--option (\w+)", text))
        return cls(text, re.search(r"--arch (\w+)", text)[1], tuple(tensors), options)


@dataclasses.dataclass(frozen=True)
class Style:
    """What a family of programs is drawn from."""

    threads: list
    sizes: list
    grids: list
    stages: list
    weights: dict  # by statement
    oddity: int  # scales the chances, in percent, of whatever keeps a copy or a product off its fast path


@dataclasses.dataclass
class Scope:
    """The kernel's body, a loop or a branch. An effect raises the bounds of what its statement writes."""

    variable: str | None = None
    trips: int = 1
    effects: list = dataclasses.field(default_factory=list)

    def __call__(self, bounds):
        for _ in range(self.trips):
            for effect in self.effects:
                effect(bounds)


class Program:
    def __init__(self, target, threads, grid, sizes, style):
        self.style, self.in_role = style, False
        self.target, self.threads, self.grid, self.sizes = target, threads, grid, sizes
        self.blocks = math.prod(grid)
        self.tensors, self.tiles, self.declarations, self.lines = [], [], [], []
        self.ready = []  # the tiles that are sure to be initialised here
        self.unseen = []  # those written since they were last stored
        self.scopes = [Scope()]
        self.spent = {"shared": 0, "fragment": 0, "tmem": 0, "global": 0, "remainders": 0}

    @contextlib.contextmanager
    def attempt(self):
        """Takes back whatever was added if it proves invalid."""
        names = ("tensors", "tiles", "declarations", "lines", "ready", "unseen", "scopes", "spent")
        saved, effects = {name: getattr(self, name).copy() for name in names}, len(self.scopes[-1].effects)
        try:
            yield
            self.scopes[0]({})
        except Invalid:
            vars(self).update(saved)
            del self.scopes[-1].effects[effects:]

    def emit(self, *lines):
        self.lines += ["    " * (len(self.scopes) - 1) + line for line in lines]

    @contextlib.contextmanager
    def within(self, heading, scope, always_runs):
        self.emit(heading)
        ready, length = list(self.ready), len(self.lines)
        self.scopes[-1].effects.append(scope)
        self.scopes.append(scope)
        yield
        require(len(self.lines) > length)
        self.scopes.pop()
        self.ready = self.ready if always_runs else ready

    def counters(self):
        """The block and the open loops, each with its number of values."""
        return [("block", self.blocks), *((scope.variable, scope.trips) for scope in self.scopes if scope.variable)]

    def oddly(self, choices, percent):
        return choices.chance(percent * self.style.oddity // 100)

    def add_tensor(self, prefix, shape, dtype, **form):
        dtype = "float16" if dtype in PACKED else dtype
        require(len(self.tensors) < 40 and math.prod(shape) < 4_000_000)
        self.tensors.append(Tensor(f"{prefix}{len(self.tensors)}", tuple(shape), dtype, **form))
        return self.tensors[-1]

    def require_room(self, new_fragment=0):
        """For the shared tiles, the remainders of precise products, and the largest fragment twice over."""
        fragments = [math.prod(t.shape) * DTYPES[t.dtype][0] for t in self.tiles if t.space == "fragment"]
        needed = self.spent["shared"] + self.spent["remainders"] + 2 * max([new_fragment, *fragments])
        require(needed <= (160_000 if self.target == "sm_80" else 225_000))

    def add_tile(self, space, shape, dtype):
        elements = math.prod(shape)
        require(dtype not in PACKED or space in ("shared", "fragment"))
        require(elements * DTYPES[dtype][0] <= LARGEST_TILE)
        cost = {"shared": elements * DTYPES[dtype][0] + 1024, "fragment": elements // self.threads + 1}
        self.spent[space] += cost.get(space, shape[-1] * (1 + (DTYPES[dtype][0] == 8)) + 31 & -32)
        require(self.spent["shared"] <= SHARED_BUDGET and self.spent["fragment"] <= FRAGMENT_BUDGET)
        self.require_room(elements * DTYPES[dtype][0] * (space == "fragment"))
        require(self.spent["tmem"] <= TMEM_BUDGET)
        if space == "global":
            name = self.add_tensor("W", (self.blocks, *shape), dtype).name
        else:
            name = f"{space[0]}{len(self.tiles)}"
            self.declarations.append(f"{name} = T.alloc_{space}({shape}, T.{dtype})")
        self.tiles.append(Tile(name, space, shape, dtype, name))
        return self.tiles[-1]

    def writes(self, part, bound):
        """Notes that the last statement wrote a part, with values up to `bound(bounds)`."""
        tile = part.tile

        def effect(bounds):
            bounds[tile.storage] = max(bounds.get(tile.storage, 0), fits(bound(bounds), tile.dtype))

        self.scopes[-1].effects.append(effect)
        if part.is_whole and tile not in self.ready:
            self.ready.append(tile)
        if tile not in self.unseen:
            self.unseen.append(tile)

    def reads(self, choices, part):
        """A tile that feeds a statement is mostly not stored as well, so that it can die early and be pipelined."""
        if part.tile in self.unseen and not choices.chance(15):
            self.unseen.remove(part.tile)
        return part

    def text(self):
        coordinates = "(x, y)" if len(self.grid) == 2 else "block"
        opening = [f"block = y * {self.grid[0]} + x"] * (len(self.grid) == 2)
        lines = [
            "@T.prim_func",
            "def main(",
            *(f"    {tensor.name}: {tensor.annotation()}," for tensor in self.tensors),
            "):",
            f"    with T.Kernel({', '.join(map(str, self.grid))}, threads={self.threads}) as {coordinates}:",
            *("        " + line for line in opening + self.declarations + self.lines or ["pass"]),
        ]
        return "\n".join(lines) + "\n"


def bound_of(part):
    """The largest size of a part's values, as a function of the bounds so far."""
    return lambda bounds: bounds.get(part.tile.storage, INPUT_BOUND)
