"""What a random statement may use where it stands. Whatever can change has an interval that it always keeps."""

import dataclasses
import itertools

import formulas
from formulas import INT, LONG, Formula


@dataclasses.dataclass
class Name:
    """Assignments keep within `values`. Updates may add `headroom` more in all, of which `unspent` is left."""

    values: Formula
    headroom: int = 0
    unspent: int = 0
    born: int = 1  # how often its first assignment may run
    is_variable: bool = False

    def read(self):
        text, low, high, kind = dataclasses.astuple(self.values)
        return Formula(f"T.int64({text})" if kind == LONG else text, low - self.headroom, high + self.headroom, kind)


@dataclasses.dataclass(frozen=True)
class Array:
    """Elements such as `S[i, _]`, whose `form` has a gap for each of the extents."""

    form: str
    extents: tuple
    values: Formula
    is_writable: bool = False
    is_global: bool = False
    is_narrow: bool = False

    def element(self, c, place, depth):
        return self.form.format(*(self.index(c, place, extent, depth) for extent in self.extents))

    def index(self, c, place, extent, depth):
        if self.is_global and not self.is_writable and c.chance(25):  # it may lie outside, on either side
            return f"({c.pick(place.counters)} * {c.between(1, 4)} - {c.below(4)})"
        inside = formulas.index(c, place, extent, depth)
        return f"-{inside.low + 1}" if inside.low == inside.high and not self.is_global and c.chance(30) else inside

    def read(self, element):
        return dataclasses.replace(self.values, text=f"T.int32({element})" if self.is_narrow else element)


@dataclasses.dataclass(frozen=True)
class Container:
    """A tuple or a list of `count` items, or a dict with `keys`."""

    name: str
    count: int
    values: Formula
    keys: str = ""
    holds_variables: bool = False

    def item(self, c, place):
        if self.keys:
            return f"{self.name}['{c.pick(self.keys)}']"
        if place.is_plain or c.chance(50):
            return f"{self.name}[{c.between(-self.count, self.count - 1)}]"
        return f"{self.name}[{formulas.index(c, place, self.count, -1)}]"


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple
    result: Formula
    acts: bool


class Text:
    """The lines of one program, and the names that it has used."""

    def __init__(self):
        self.lines, self.numbers, self.dead = [], itertools.count(), []

    def new_name(self, stem):
        return f"{stem}{next(self.numbers)}"


@dataclasses.dataclass
class Place:
    text: Text
    names: tuple
    arrays: tuple
    counters: tuple  # the names that count blocks, threads or iterations
    assignable: tuple = ()
    containers: tuple = ()
    functions: tuple = ()
    indent: int = 2
    room: int = 3  # for blocks within blocks
    repeats: int = 1  # how often it may run
    trace: str = ""  # this worker's element of the tensor that sums up what it saw; none where all threads run alike
    special: tuple = ()  # the statements that only this kind of place has
    may_act: bool = True
    may_jump: bool = False
    is_plain: bool = False  # in an undecorated function, which cannot branch

    def where(self, **changes):
        return dataclasses.replace(self, **changes)

    def inside(self, **changes):
        return self.where(indent=self.indent + 1, room=self.room - 1, **changes)

    def say(self, line):
        self.text.lines.append("    " * self.indent + line)

    def new_name(self, c):
        """One whose block has ended may serve again."""
        dead = self.text.dead
        return dead.pop() if dead and c.chance(40) else self.text.new_name("v")

    def know(self, values, is_counter=False):
        """A name that nothing assigns again."""
        self.names += (Name(values),)
        self.counters += (values.text,) * is_counter

    def constant(self, c, formula):
        name = self.text.new_name("k")
        self.say(f"{name} = {formula}")
        self.know(Formula(name, formula.low, formula.high, formula.kind))
        return self.names[-1].values

    def counter(self, low, high):
        self.know(Formula(self.text.new_name("i"), low, high, INT), is_counter=low >= 0)
        return self.names[-1].values
