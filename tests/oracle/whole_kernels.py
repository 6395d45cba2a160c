"""Random kernels: what all of a block's threads do together, around stretches in which each works by itself.

A worker is an iteration of `T.Parallel`, or a thread. Within one stretch it either writes only its own part of a
buffer and reads no other, or reads any part and writes none. So the order in which workers run does not matter.
"""

import ast
import dataclasses
import re

import scalar_code
from formulas import FLOAT, INT, LONG, Formula, condition, fit, index, number
from places import Array, Name, Place, Text
from scalar_code import block, observe, value_for

TARGETS = ("sm_80", "sm_90a", "sm_100a")
MOST_BLOCKS = 3
RANGES = ((-9, 9), (0, 255), (3_000_000, 3_000_100), (-(2**31), 2**31 - 1), (2**31 - 300, 2**31 - 1))
RANGES += ((-(2**31), -(2**31) + 300), (-70_000, 70_000))


@dataclasses.dataclass(frozen=True)
class Case:
    """`arguments` has a number for each scalar, and a shape, a dtype and an interval for each tensor."""

    text: str
    arguments: tuple
    size: int
    target: str

    def as_file(self):
        return f"# Run with {(self.arguments, self.size, self.target)}\n{self.text}"

    @classmethod
    def from_file(cls, text):
        return cls(text, *ast.literal_eval(re.search("^# Run with (.*)", text, re.MULTILINE)[1]))


class Kernel:
    def __init__(self, c):
        self.rows, self.columns = c.pick((2, 1, 5, 8, 32, 40, 64)), c.pick((2, 3, 4, 8))
        self.threads = c.pick((32, 1, 7, 48, 64, 128))
        self.size = c.between(1, MOST_BLOCKS * self.rows)
        self.blocks = c.pick((1, 2, f"T.ceildiv(n, {self.rows})"))
        self.line = c.pick(RANGES)
        low, high = c.pick(RANGES[:2] + RANGES[-1:] + RANGES[3:4])
        self.tile = Formula("", low, high)  # whatever may be copied to or from a tile
        self.narrow = c.pick(("int8", "uint8", "int16"))
        self.scalars = c.pick((3, 0, 70_000, 2**20 - 1)), c.pick((1, 5, 50_000, 2**20 - 1))

    def tensors(self):
        each, tile = (MOST_BLOCKS, self.rows, self.columns), (self.tile.low, self.tile.high)
        return {
            "Line": (("n",), INT, *self.line),
            "Table": (("n", self.columns), INT, *tile),
            "Bytes": ((8,), "uint8", 0, 255),
            "Out": (each, INT, *tile),
            "Flat": (("n",), INT, -9, 9),
            "Long": (each, LONG, -(2**62), 2**62),
            "Real": (each, FLOAT, -1000, 1000),
            "Narrow": (each, self.narrow, 0, 100),
            "Rows": (each, INT, -9, 9),
            "Totals": ((MOST_BLOCKS + 1, 8), INT, -9, 9),
            "Tiles": ((2, *each), INT, -9, 9),
            "Trace": (each, "uint32", 0, 9),
        }

    def inputs(self):
        line = Formula("", min(self.line[0], 0), max(self.line[1], 0))
        return (
            Array("Line[0]", (), Formula("", *self.line)),
            Array("Line[{} % n]", (MOST_BLOCKS * self.rows,), Formula("", *self.line), is_global=True),
            Array("Line[{}]", (MOST_BLOCKS * self.rows,), line, is_global=True),
            Array("Table[{}, {}]", (self.rows, self.columns), self.tile, is_global=True),
            Array("Bytes[{}]", (8,), Formula("", 0, 255), is_global=True, is_narrow=True),
        )

    def shared_by_all(self):
        extents = self.rows, self.columns
        return Array("S[{}, {}]", extents, self.tile), Array("Out[bx, {}, {}]", extents, self.tile, is_global=True)

    def worker(self, c, place, row, column="", has_fragment=True):
        """The place of a worker that owns that row of each buffer, or only that element."""
        at, extents = f"{row}, {column or '{}'}]", () if column else (self.columns,)
        shared, out = self.shared_by_all()
        own = [
            Array(f"Long[bx, {at}", extents, Formula("", -(2**62), 2**62, LONG), True, True),
            Array(f"Real[bx, {at}", extents, Formula("", -1000, 1000, FLOAT), True, True),
            Array(f"Narrow[bx, {at}", extents, Formula("", -32768, 32767), True, True, True),
            Array(f"S[{at}", extents, self.tile, True) if c.chance(60) else shared,
            Array(f"Out[bx, {at}", extents, self.tile, True, True) if c.chance(70) else out,
        ]
        if not column:
            own.append(Array(f"Flat[bx * {self.rows} + {row}]", (), Formula("", -(10**6), 10**6), True, True))
        if has_fragment and c.chance(50):
            own.append(Array(f"F[{at}", extents, self.tile, True))
        kept = tuple(array for array in own if c.chance(75))
        return place.where(
            arrays=self.inputs() + kept,
            assignable=(),
            containers=tuple(dataclasses.replace(each, holds_variables=False) for each in place.containers),
            trace=f"Trace[bx, {row}, {column or 0}]",
            special=(self.count,),
            may_jump=False,
            room=2,
        )

    # ---- Stretches of workers ----

    def parallel_rows(self, c, place):
        inner = place.inside()
        row = inner.counter(0, self.rows - 1)
        count = fit(c, number(c, place, INT, 1), 0, self.rows) if c.chance(25) else self.rows
        place.say(f"for {row} in T.Parallel({count}):")
        self.iteration(c, self.worker(c, inner, row, has_fragment=count == self.rows))

    def parallel_elements(self, c, place):
        inner = place.inside()
        row, column = inner.counter(0, self.rows - 1), inner.counter(0, self.columns - 1)
        place.say(f"for {row}, {column} in T.Parallel({self.rows}, {self.columns}):")
        self.iteration(c, self.worker(c, inner, row, column).where(room=1))

    def iteration(self, c, place):
        if c.chance(15):
            place.say(f"if {condition(c, place, 1)}:")
            place.inside().say("continue")
        block(c, place, 2, 6)

    def each_thread(self, c, place):
        inner = place.inside()
        thread = inner.counter(0, min(self.threads, self.rows) - 1)
        place.say(f'for {thread} in T.thread_binding({self.threads}, thread="threadIdx.x"):')
        if self.threads > self.rows:
            inner.say(f"if {thread} < {self.rows}:")
            inner = inner.inside()
        inner = self.worker(c, inner, thread, has_fragment=False)
        crowd = Crowd(self, thread, inner)
        inner.special += (crowd.exchange, crowd.exchange, crowd.copy)
        block(c, inner, 2, 6)

    def count(self, c, place):
        place.say(
            f"T.atomic_add(Totals[{MOST_BLOCKS}, {index(c, place, 8)}], {fit(c, number(c, place, INT, 1), -9, 9)})"
        )

    # ---- Tile operations ----

    def part(self, c, place, form, rows, most, columns):
        """`rows` rows, which are `most` at most."""
        if form.startswith("Table"):
            first = f"bx * {self.rows} - {c.below(3)}"
            return form.format(f"{first}:{first} + {rows}", columns)
        first = place.constant(c, index(c, place, self.rows - most + 1))
        return form.format(f"{first}:{first} + {rows}", columns)

    def copy(self, c, place):
        tiles = "S[{}, {}]", "Out[bx, {}, {}]", "F[{}, {}]"
        most, width = c.between(1, self.rows), c.between(1, self.columns)
        rows = place.constant(c, fit(c, number(c, place, INT, 0), 0, most)) if c.chance(30) else most
        forms = c.pick((*tiles, "Table[{}, {}]")), c.pick(tiles)
        starts = [c.below(self.columns - width + 1) for _ in forms]
        parts = [self.part(c, place, form, rows, most, f"{at}:{at + width}") for form, at in zip(forms, starts)]
        place.say(f"T.copy({parts[0]}, {parts[1]})")

    def copy_whole(self, c, place):
        sources = f"Table[bx * {self.rows} - {c.below(3)}, 0]", "S", "F", "Out[bx, :, :]"
        place.say(f"T.copy({c.pick(sources)}, {c.pick(sources[1:3])})")

    def fill(self, c, place):
        most = c.between(1, self.rows)
        part = self.part(c, place, c.pick(("S[{}, {}]", "Out[bx, {}, {}]")), most, most, ":")
        place.say(f"T.fill({part}, {value_for(c, place, self.tile)})")

    def gather(self, c, place):
        """Many iterations add to each element of a fragment."""
        name, inner = place.text.new_name("G"), place.inside(arrays=self.inputs(), functions=())
        row, column = inner.counter(0, self.rows - 1), inner.counter(0, self.columns - 1)
        place.say(f"{name} = T.alloc_fragment((8,), T.int32)")
        place.say(f"T.copy(Totals[bx, :], {name})")
        place.say(f"for {row}, {column} in T.Parallel({self.rows}, {self.columns}):")
        amount = f"F[{row}, {column}] % 7" if c.chance(50) else fit(c, number(c, inner, INT, 1), -9, 9)
        inner.say(f"{name}[{fit(c, number(c, inner, INT, 2), 0, 7)}] += {amount}")
        place.say(f"T.copy({name}, Totals[bx, :])")

    def pipeline(self, c, place):
        """A loop whose first load could run ahead, unless the rest of its body prevents that."""
        if place.room <= 0:
            return
        trips = c.between(2, 4)
        inner = scalar_code.in_loop(place, trips)
        counter = inner.counter(0, trips - 1)
        count = trips if c.chance(60) else fit(c, number(c, place, INT, 1), 0, trips)
        place.say(f"for {counter} in T.Pipelined({count}, num_stages={c.between(2, 3)}):")
        row = counter if c.chance(50) else inner.constant(c, fit(c, number(c, inner, INT, 1), 0, self.rows))
        inner.say(f"T.copy(Table[{row}, 0], {c.pick('SSF')})")
        scalar_code.inner_block(c, inner)

    # ---- The whole ----

    def write(self, c):
        text = Text()
        names = (Name(Formula("n", 1, MOST_BLOCKS * self.rows)), *(Name(Formula(each, 0, 2**20)) for each in "pq"))
        place = Place(text, names, self.inputs() + self.shared_by_all(), ())
        place.know(Formula("bx", 0, MOST_BLOCKS - 1), is_counter=True)
        stretches = self.parallel_rows, self.parallel_rows, self.parallel_elements, self.each_thread, self.each_thread
        place.special = (*stretches * 5, *(self.copy, self.copy, self.copy_whole, self.fill, self.gather) * 2)
        place.special += (self.pipeline,) * 3
        place.room = 2
        for name, kind in (("S", "shared"), ("F", "fragment")):
            place.say(f"{name} = T.alloc_{kind}(({self.rows}, {self.columns}), T.int32)")
            place.say(f"T.copy(Table[bx * {self.rows}, 0], {name})")
        for _ in range(c.below(3)):
            scalar_code.define(c, place)
        block(c, place, 2, 5)
        self.finish(place)
        return text.lines

    def finish(self, place):
        for position, name in enumerate("SF"):
            place.say(f"T.copy({name}, Tiles[{position}, bx, :, :])")
        if place.assignable:
            place.say("for last in T.Parallel(1):")
        for name in place.assignable:
            observe(place.inside(trace="Trace[bx, last, 0]"), name.read())


class Crowd:
    """What the threads of one stretch do together, although only some may get there."""

    def __init__(self, kernel, thread, place):
        self.kernel, self.thread, self.repeats = kernel, thread, place.repeats
        self.line = len(place.text.lines) - 1 - (kernel.threads > kernel.rows)
        self.indent = place.indent - 1 - (kernel.threads > kernel.rows)
        self.block_place = place.where(names=place.names[:-1], counters=place.counters[:-1], arrays=kernel.inputs())
        self.has_copied = False

    def exchange(self, c, place):
        """Plain Python runs the threads upward, so each reads a new value from below, or an old one from above."""
        if place.repeats != self.repeats or place.may_jump:
            return
        name, values, distance = place.text.new_name("X"), Formula("", -(10**6), 10**6), c.between(1, 33)
        before = f"{name} = T.alloc_shared(({self.thread.high + 1},), T.int32)", f"T.fill({name}, 5)"
        place.text.lines[self.line : self.line] = ["    " * self.indent + line for line in before]
        write = f"{name}[{self.thread}] = {value_for(c, place, values)}"
        if c.chance(50):
            place.say(write)
            seen = place.constant(c, dataclasses.replace(values, text=f"{name}[max({self.thread} - {distance}, 0)]"))
        else:
            above = f"{name}[min({self.thread} + {distance}, {self.thread.high})]"
            seen = place.constant(c, dataclasses.replace(values, text=above))
            place.say(write)
        observe(place, seen)

    def copy(self, c, place):
        """Every thread that makes it copies the same thing to the same place, so once is as good as many times."""
        if self.has_copied:
            return
        self.has_copied = True
        row = f"{self.thread} // {c.pick((1, 4, 32))}" if c.chance(50) else f"0:{self.kernel.rows}"
        place.say(f"T.copy(Table[{row}, :], Rows[bx, {row}, :])")


def generate(c, targets=TARGETS):
    kernel = Kernel(c)
    target, tensors = c.pick(targets), kernel.tensors()
    shapes = {name: ", ".join(map(str, shape)) for name, (shape, *_) in tensors.items()}
    parameters = [f"    {name}: T.Tensor(({shapes[name]},), T.{dtype})," for name, (_, dtype, *_) in tensors.items()]
    heading = [
        'n = T.dynamic("n")',
        "",
        "",
        "@T.prim_func",
        "def main(",
        *parameters,
        "    p: T.int32,",
        "    q: T.int32,",
        "):",
    ]
    lines = [*heading, f"    with T.Kernel({kernel.blocks}, threads={kernel.threads}) as bx:", *kernel.write(c)]
    return Case("\n".join(lines) + "\n", (*tensors.values(), *kernel.scalars), kernel.size, target)
