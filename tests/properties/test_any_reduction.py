"""Reductions and layout conversions over shapes, axes, thread counts and shards, against the evaluator."""

import math
import random as random_module

import numpy as np
import pytest
import seeds
from random_layouts import annotate
from test_any_copy import TARGETS, as_tuple

import tilecc.language as T
from harness import dtype_of, run, same
from tilecc.reference import evaluate

OPERATIONS = ["sum", "sum", "max", "min", "abssum", "absmax"]
BITWISE = ["bitand", "bitor", "bitxor"]


def random_shards(random, rank, target):
    """A mesh, a shape, and two shards that agree on the cta axis; and the dimension that crosses independent blocks."""
    threads = {name: random.choice([1, 2, 3, 4, 8, 32]) for name in "tuv"}
    if math.prod(threads.values()) > 512:
        threads["t"] = 1
        threads["u"] = min(threads["u"], 16)
    blocks = {"block": random.choice([1, 1, 3]), "part": random.choice([1, 2, 4]) if target != "sm_80" else 1}
    mesh = T.Mesh(cta={"block": blocks["block"]}, cluster={"part": blocks["part"]}, thread=threads)
    homes = {name: random.randrange(rank) for name in blocks}
    moved = homes | {"part": random.choice([homes["part"], random.randrange(rank)])}
    arrangements = [{name: random.choice([*range(rank), *range(rank), None]) for name in threads} for _ in range(2)]
    windows = [
        math.lcm(*(math.prod(threads[name] for name in each if each[name] == dim) for each in arrangements))
        * random.choice([1, 1, 2, 3, 4])
        * (blocks["part"] if moved != homes and dim == moved["part"] else 1)
        for dim in range(rank)
    ]
    if math.prod(windows) > 2048:
        return random_shards(random, rank, target)

    def across(where, dim):
        return math.prod(blocks[name] for name in blocks if where[name] == dim)

    shape = tuple(window * across(homes, dim) for dim, window in enumerate(windows))

    def shard(where, arrangement):
        factors = []
        for dim, size in enumerate(shape):
            names = [name for name in threads if arrangement[name] == dim]
            own = [getattr(mesh, name) for name in names]
            own.append(size // across(where, dim) // math.prod(threads[name] for name in names))
            random.shuffle(own)
            factors.append((*(getattr(mesh, name) for name in blocks if where[name] == dim), *own))
        return T.shard(*factors)

    shards = [shard(homes, arrangements[0]), shard(moved, arrangements[1])]
    return mesh, shape, shards, homes["block"] if blocks["block"] > 1 else None


def random_shape(random, rank):
    shape = []
    while len(shape) < rank:
        size = random.choice([1, 2, 3, 4, 8, 16, 24, 32, 48, 64, 192, 229, random.randint(1, 300)])
        shape.append(min(size, max(4096 // math.prod(shape), 1)))
    random.shuffle(shape)
    return tuple(shape)


def check(seed):
    random = random_module.Random(seed)
    rank, target = random.choice([1, 2, 2, 2, 3]), random.choice(TARGETS)
    threads = random.choice([32, 33, 48, 64, 96, 128, 128, 160, 256, 384, 1024])
    mesh, shape, shards, apart = None, random_shape(random, rank), None, None
    if random.random() < 0.4:
        mesh, shape, shards, apart = random_shards(random, rank, target)
    dim = random.randrange(rank)
    dtype = random.choice(["float32", "float32", "int32", "int64", "float64", "int16"])
    operation = random.choice(OPERATIONS + (BITWISE if dtype.startswith("int") else []))
    reduce, clear, converts = getattr(T, "reduce_" + operation), random.random() < 0.7, random.random() < 0.6
    kept = shape[:dim] + shape[dim + 1 :] or (1,)

    def without_dim(indices):
        return indices[:dim] + indices[dim + 1 :] or (0,)

    @T.prim_func
    def main(A: T.Tensor(shape, dtype), Totals: T.Tensor(kept, dtype), Rest: T.Tensor(shape, dtype)):
        with T.Kernel(mesh) if mesh else T.Kernel(1, threads=threads):
            x = T.alloc_fragment(shape, dtype)
            y = T.alloc_fragment(shape, dtype) if converts else x
            totals = T.alloc_fragment(kept, dtype)
            for fragment, shard in zip([x, y][: 1 + converts], shards or [None, None]):
                if mesh:
                    T.annotate_layout({fragment: shard})
                else:
                    annotate(random, fragment, "fragment", shape, threads)
            T.copy(A, x)
            if converts:
                T.copy(x, y)
            if dim == apart:
                T.copy(y, Rest)
            else:
                T.fill(totals, 5)
                reduce(y, totals, dim=dim, clear=clear)
                T.copy(totals, Totals)
                for indices in T.Parallel(*shape):
                    Rest[as_tuple(indices)] = x[as_tuple(indices)] - totals[without_dim(as_tuple(indices))]

    a = np.random.default_rng(seed).integers(-7, 8, shape).astype(dtype_of(dtype))
    got, want = ([np.zeros(each, a.dtype) for each in (kept, shape)] for _ in range(2))
    evaluate(main, a, *want)
    run(main, a, *got, target=target)
    for ours, theirs in zip(got, want):
        same(ours, theirs)


@pytest.mark.parametrize("seed", range(200))
def test_any_reduction(seed):
    check(seed)


if __name__ == "__main__":
    seeds.main(check)
