"""T.copy between any two memories, checked one way: loops of single elements fill the source and read the target."""

import dataclasses
import math
import random as random_module

import numpy as np
import pytest
import seeds
from random_layouts import annotate

import tilecc.language as T
from harness import GPU_TARGETS, ON_GPU, dtype_of, run, same

EXACT_UP_TO = {"uint8": 255, "float8_e4m3fn": 16, "float16": 2048, "bfloat16": 256, "int16": 32000}
EXACT_UP_TO |= {"float32": 1 << 24, "int32": 1 << 24, "int64": 1 << 24, "float64": 1 << 24}
TARGETS = GPU_TARGETS if ON_GPU else ("sm_80", "sm_90a", "sm_90a", "sm_100a")
THREADS = [1, 7, 32, 32, 48, 64, 96, 128, 128, 128, 160, 256, 384]


@dataclasses.dataclass
class Side:
    space: str
    dtype: str
    shape: tuple
    origin: tuple
    strides: tuple  # of the tensor that holds it, or that its elements come from and go to
    offset: int  # elements from an aligned address to the tensor's first
    moves: bool  # its origin is known only at run time
    sized_late: bool  # ... and so are its sizes and strides

    def array(self, numbers, limit):
        size = self.offset + sum((n - 1) * s for n, s in zip(self.shape, self.strides)) + 1
        whole = numbers.integers(1, limit + 1, size + 8).astype(dtype_of(self.dtype))
        strides = [s * whole.itemsize for s in self.strides]
        return whole, np.ndarray(self.shape, whole.dtype, whole, self.offset * whole.itemsize, strides)

    def annotation(self, name):
        if not self.sized_late:
            return T.StridedTensor(self.shape, self.strides, self.dtype)
        shape = [T.dynamic(f"{name}_size_{d}") for d in range(len(self.shape))]
        strides = [1 if s == 1 else T.dynamic(f"{name}_stride_{d}") for d, s in enumerate(self.strides)]
        return T.StridedTensor(shape, strides, self.dtype)


def random_tile(random, tidy):
    rank = random.choice([1, 2, 2, 2, 3, 3, 4, 5])
    tile = [random.choice([8, 16, 32, 48, 64, 128, 320]) if tidy else random.randint(1, 70)]
    while len(tile) < rank:
        room = max(2560 // math.prod(tile), 1)
        tile.insert(0, min(random.choice([1, 2, 8, 16, 32, 64, 288]) if tidy else random.randint(1, 19), room))
    return tuple(tile)


def random_side(random, tile, tidy, dtype):
    space = random.choice(["global", "global", "shared", "shared", "fragment"])
    units = [1] * (len(tile) - 1) + [16 if tidy else 1]
    if space == "global":
        shape = [max(n + unit * random.choice([0, 0, 1, 3, -1]), unit) for n, unit in zip(tile, units)]
        origin = [unit * random.choice([0, 0, 0, 1, 2, -1]) for unit in units]
    else:
        shape = list(tile)
        for dim in random.sample(range(len(tile)), random.choice([0, 0, 1])):
            shape[dim] += min(random.choice([tile[dim], units[dim]]), tile[dim])
        origin = [random.choice([0, size - n]) for size, n in zip(shape, tile)]
    in_global = space == "global"
    order = list(range(len(tile)))
    if in_global and random.random() < 0.15:
        random.shuffle(order)
    strides, stride = [0] * len(tile), 1
    for dim in reversed(order):
        strides[dim] = stride
        stride = stride * shape[dim] + (units[-1] * random.choice([0, 0, 1, 2]) if in_global else 0)
    offset = random.choice([0] * 6 + [1, 2, 4]) if in_global else 0
    moves, sized_late = random.random() < 0.25, in_global and random.random() < 0.2
    return Side(space, dtype, tuple(shape), tuple(origin), tuple(strides), offset, moves, sized_late)


def as_tuple(indices):
    return tuple(indices) if isinstance(indices, (list, tuple)) else (indices,)


@T.macro
def move_elements(source, target):
    for indices in T.Parallel(*source.shape):
        target[as_tuple(indices)] = source[as_tuple(indices)]


def region(buffer, side, tile, one, cut):
    """`one` is 1 at run time. `cut` elements are left off the last dimension."""
    origin = [start * one if side.moves else start for start in side.origin]
    origin = [start * one if isinstance(start, int) and start < 0 else start for start in origin]
    sizes = [*tile[:-1], tile[-1] - cut * one if cut else tile[-1]]
    return buffer[tuple(slice(start, start + size) for start, size in zip(origin, sizes))]


def on_chip(random, side, tensor, threads):
    if side.space == "global":
        return tensor
    buffer = (T.alloc_shared if side.space == "shared" else T.alloc_fragment)(side.shape, side.dtype)
    annotate(random, buffer, side.space, side.shape, threads)
    move_elements(tensor, buffer)
    return buffer


def expected(source, target, a, b, sizes, fill):
    places = np.indices(sizes).reshape(len(sizes), -1)

    def located(side):
        indices = places + np.array(side.origin)[:, None]
        return indices, ((indices >= 0) & (indices < np.array(side.shape)[:, None])).all(0)

    (read, exists), (written, fits) = located(source), located(target)
    values = np.full(places.shape[1], float(fill))
    values[exists] = a[tuple(read[:, exists])].astype(np.float64)
    b[tuple(written[:, fits])] = values[fits]


def check(seed):
    random, numbers = random_module.Random(seed), np.random.default_rng(seed)
    tidy, threads, dtype = random.random() < 0.6, random.choice(THREADS), random.choice(list(EXACT_UP_TO))
    tile = random_tile(random, tidy)
    source = random_side(random, tile, tidy, dtype)
    target = random_side(random, tile, tidy, dtype if random.random() < 0.8 else random.choice(list(EXACT_UP_TO)))
    if "fragment" in (source.space, target.space):
        threads = max(threads, 32)
    how = {"prefer_instruction": random.choice([None, None, "tma", "tma", "cp_async", "sync"])}
    how |= random.choice([{}] * 6 + [{"coalesced_width": 2}, {"disable_tma": True}, {"eviction_policy": "evict_last"}])
    cut = random.choice([0] * 7 + [random.randint(1, tile[-1])]) if tile[-1] > 1 else 0
    fill = random.choice([0] * 5 + [3]) if source.space == "global" else 0

    @T.prim_func
    def main(A: source.annotation("a"), B: target.annotation("b"), One: T.Tensor((1,), T.int32)):
        with T.Kernel(1, threads=threads):
            if fill:
                T.annotate_safe_value({A: fill})
            one = One[0]
            a = on_chip(random, source, A, threads)
            b = on_chip(random, target, B, threads)
            T.copy(region(a, source, tile, one, cut), region(b, target, tile, one, cut), **how)
            if target.space != "global":
                move_elements(b, B)

    limit = min(EXACT_UP_TO[source.dtype], EXACT_UP_TO[target.dtype])
    _, a = source.array(numbers, limit)
    whole, b = target.array(np.random.default_rng([seed, 1]), limit)
    whole_wanted, wanted = target.array(np.random.default_rng([seed, 1]), limit)
    expected(source, target, a, wanted, [*tile[:-1], tile[-1] - cut], fill)
    run(main, a, b, np.ones(1, np.int32), target=random.choice(TARGETS))
    same(whole, whole_wanted)


@pytest.mark.parametrize("seed", range(300))
def test_any_copy(seed):
    check(seed)


if __name__ == "__main__":
    seeds.main(check)
