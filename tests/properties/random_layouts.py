"""Random one-to-one layouts, of the kinds that fit digits and of the kinds that need a table."""

import math

import tilecc.language as T
from tilecc.layout import make_swizzled_layout


def flat(indices, shape):
    number = 0
    for index, size in zip(indices, shape):
        number = number * size + index
    return number


def shared_layout(random, buffer, shape):
    kind = random.choice(["none", "none", "none", "permuted", "padded", "swizzled", "panels", "rotated"])
    order = random.sample(range(len(shape)), len(shape))
    pitch = shape[-1] + min(random.choice([1, 4, 8]), shape[-1])
    panel = math.gcd(shape[-1], random.choice([8, 16, 32]))
    if kind == "swizzled":
        return make_swizzled_layout(buffer)
    formula = {
        "permuted": lambda *i: [i[d] for d in order],
        "padded": lambda *i: [flat(i[:-1], shape[:-1]) * pitch + i[-1]],
        "panels": lambda *i: [i[-1] // panel, *i[:-1], i[-1] % panel],
        "rotated": lambda *i: [*i[:-1], (sum(i) + 1) % shape[-1]],
    }.get(kind)
    return formula and T.Layout(shape, formula)


def fragment_layout(random, shape, threads):
    kind = random.choice(["none", "none", "none", "cyclic", "by columns", "skewed"])
    run, users = random.choice([1, 2, 4, 8]), random.choice([threads, threads, max(threads // 2, 1)])
    formula = {
        "cyclic": lambda *i: flat(i, shape) // run % users,
        "by columns": lambda *i: flat(i[::-1], shape[::-1]) // run % users,
        "skewed": lambda *i: (flat(i, shape) + 3 * i[0]) % users,
    }.get(kind)
    return formula and T.Fragment(shape, forward_thread_fn=formula)


def annotate(random, buffer, space, shape, threads):
    layout = shared_layout(random, buffer, shape) if space == "shared" else fragment_layout(random, shape, threads)
    if layout:
        T.annotate_layout({buffer: layout})
