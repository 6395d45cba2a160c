"""Runs a kernel's text as plain Python on NumPy arrays. Nothing here comes from tilecc.

Blocks run one after another, and so do the iterations of `T.Parallel` and the threads of `T.thread_binding`. Numbers
are Python's own, so a program must stay within the range of its types, and be free of races, to mean the same here.
"""

import contextlib
import itertools
import types

import numpy as np


class Dtype:
    """Calling one converts, as a store does."""

    def __init__(self, name):
        self.numpy = np.dtype(name)
        self.span = 1 << 8 * self.numpy.itemsize
        self.least = -self.span // 2 if self.numpy.kind == "i" else 0

    def __call__(self, value):
        return float(value) if self.numpy.kind == "f" else (int(value) - self.least) % self.span + self.least


DTYPES = {name: Dtype(name) for name in ("int8", "uint8", "int16", "int32", "uint32", "int64", "float32")}


class Corner(int):
    """An element that remembers its place, from which a copy may start."""

    tensor = index = None


class Region:
    """A box of a buffer. In a global tensor it may overhang."""

    def __init__(self, buffer, bounds):
        self.buffer, self.bounds = buffer, bounds
        self.shape = tuple(stop - start for start, stop in bounds)

    def overlap(self):
        """The part that lies inside, as slices of the buffer and of the region."""
        clipped = [
            (min(max(start, 0), stop), max(min(stop, size), start))
            for (start, stop), size in zip(self.bounds, self.buffer.array.shape)
        ]
        assert self.buffer.is_global or clipped == self.bounds
        if any(start >= stop for start, stop in clipped):
            return None, None
        within = tuple(slice(low - start, high - start) for (low, high), (start, _) in zip(clipped, self.bounds))
        return tuple(itertools.starmap(slice, clipped)), within

    def read(self):
        values, (inside, within) = np.zeros(self.shape, self.buffer.array.dtype), self.overlap()
        if inside:
            values[within] = self.buffer.array[inside]
        return values

    def write(self, values):
        inside, within = self.overlap()
        if inside:
            values = values.reshape(self.shape) if np.ndim(values) else np.full(self.shape, values)
            self.buffer.array[inside] = values[within]


class Buffer:
    """Outside a global tensor, a read gives zero and a write does nothing. On chip, -1 is the last element."""

    def __init__(self, array, is_global):
        self.array, self.is_global, self.dtype = array, is_global, DTYPES[array.dtype.name]

    def is_outside(self, index):
        return self.is_global and not all(0 <= at < size for at, size in zip(index, self.array.shape))

    def region(self, index):
        bounds = [
            (at.start or 0, size if at.stop is None else at.stop) if type(at) is slice else (at, at + 1)
            for at, size in zip(index, self.array.shape, strict=True)
        ]
        return Region(self, bounds)

    def __getitem__(self, index):
        index = index if type(index) is tuple else (index,)
        if slice in map(type, index):
            return self.region(index)
        value = self.dtype(0) if self.is_outside(index) else self.array.item(index)
        if self.is_global and type(value) is int:
            value = Corner(value)
            value.tensor, value.index = self, index
        return value

    def __setitem__(self, index, value):
        index = index if type(index) is tuple else (index,)
        if slice in map(type, index):
            self.region(index).write(value.read() if isinstance(value, Region) else value)
        elif not self.is_outside(index):
            self.array[index] = self.dtype(value)


def region_of(part):
    return part.region([slice(None)] * part.array.ndim) if isinstance(part, Buffer) else part


def copy(source, target):
    target = region_of(target)
    if isinstance(source, Corner):
        source = Region(source.tensor, [(at, at + size) for at, size in zip(source.index, target.shape)])
    target.write(region_of(source).read())


def atomic_add(element, value):
    element.tensor[element.index] += value


def allocate(shape, dtype):
    return Buffer(np.zeros(shape, dtype.numpy), is_global=False)


def grid(*extents):
    return itertools.product(*map(range, extents)) if len(extents) > 1 else range(*extents)


def truncdiv(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


NAMES = {
    **DTYPES,
    "prim_func": lambda function: function,
    "macro": lambda function: function,
    "Tensor": lambda shape, dtype: None,
    "alloc_shared": allocate,
    "alloc_fragment": allocate,
    "alloc_local": allocate,
    "alloc_var": lambda dtype, init: dtype(init),
    "serial": range,
    "unroll": range,
    "vectorized": range,
    "Pipelined": lambda count, num_stages: range(count),
    "Parallel": grid,
    "grid": grid,
    "thread_binding": lambda count, thread: range(count),
    "copy": copy,
    "fill": lambda part, value: region_of(part).write(value),
    "reduce_max": lambda source, target, dim: region_of(target).write(source.array.max(dim)),
    "atomic_add": atomic_add,
    "ceildiv": lambda a, b: -(-a // b),
    "truncdiv": truncdiv,
    "truncmod": lambda a, b: a - truncdiv(a, b) * b,
    "if_then_else": lambda condition, first, second: first if condition else second,
    "min": min,
    "max": max,
    "abs": abs,
}


def run(text, arguments, sizes):
    """Runs the text's function `main` on the arguments, in place. `sizes` gives each `T.dynamic` its value."""
    launch = types.SimpleNamespace(block=0, blocks=1)

    def kernel(blocks, threads):
        launch.blocks = blocks
        return contextlib.nullcontext(launch.block)

    names = {"T": types.SimpleNamespace(**NAMES, Kernel=kernel, dynamic=sizes.__getitem__)}
    exec(compile(text, "<plain>", "exec"), names)
    given = [Buffer(value, is_global=True) if isinstance(value, np.ndarray) else value for value in arguments]
    while launch.block < launch.blocks:
        names["main"](*given)
        launch.block += 1
