"""How compile time grows with a kernel's length. Ten times the length should take about ten times as long.

    python benchmarks/scaling.py [KIND ...] [--length 100] [--arch sm_90a] [--in-loop]

Each kind of kernel is written out at two lengths and built by the `tilecc` command. The times are the processor's, the
least of several runs, less that of an empty kernel. It needs no GPU.
"""

import argparse
import os
import pathlib
import resource
import shutil
import subprocess
import tempfile
import textwrap

HEADING = """\
@T.prim_func
def main(A: T.Tensor((4096, 64), T.float16), B: T.Tensor((4096, 64), T.float16), n: T.int32):
"""
KERNEL = "with T.Kernel(4, threads=128) as block:\n"

# For each kind: what comes first, the step that is repeated, and what comes last. In a step, {i} is its number, {next}
# is one more, and {row} is a row of the tensors; {last} is the number of steps.
KINDS = {
    "straight-line": (
        """
        s = T.alloc_shared((16, 64), T.float16)
        x = T.alloc_fragment((16, 64), T.float32)
        top = T.alloc_fragment((16,), T.float32)
        """,
        """
        T.copy(A[{row}, 0], s)
        T.copy(s, x)
        T.reduce_max(x, top, dim=1)
        for i, j in T.Parallel(16, 64):
            x[i, j] -= top[i]
        T.copy(x, B[{row}, 0])
        """,
        "",
    ),
    "fragments": (
        """
        x0 = T.alloc_fragment((16, 64), T.float32)
        T.copy(A[0, 0], x0)
        """,
        """
        x{next} = T.alloc_fragment((16, 64), T.float32)
        for i, j in T.Parallel(16, 64):
            x{next}[i, j] = x{i}[i, j] * 2 + {i}
        """,
        "T.copy(x{last}, B[0, 0])",
    ),
    "unrelated-fragments": (
        "",
        """
        x{i} = T.alloc_fragment((16, 64), T.float32)
        T.copy(A[{row}, 0], x{i})
        T.copy(x{i}, B[{row}, 0])
        """,
        "",
    ),
    "conversions": (
        """
        x0 = T.alloc_fragment((32, 32), T.float32)
        T.copy(A[0, 0], x0)
        """,
        """
        x{next} = T.alloc_fragment((32, 32), T.float32)
        for i, j in T.Parallel(32, 32):
            x{next}[i, j] = x{i}[i, j] + x{i}[j, i]
        """,
        "T.copy(x{last}, B[0, 0])",
    ),
    "shared-buffers": (
        "",
        """
        s{i} = T.alloc_shared((16, 64), T.float16)
        T.copy(A[{row}, 0], s{i})
        for i, j in T.Parallel(16, 64):
            B[{row} + i, j] = s{i}[15 - i, j]
        """,
        "",
    ),
    "loops": (
        """
        x = T.alloc_fragment((16, 64), T.float32)
        T.clear(x)
        """,
        """
        for k in T.serial(n):
            for i, j in T.Parallel(16, 64):
                x[i, j] += A[k * 16 + i + {i}, j]
        """,
        "T.copy(x, B[0, 0])",
    ),
    "pipelines": (
        """
        a = T.alloc_shared((64, 64), T.float16)
        c = T.alloc_fragment((64, 64), T.float32)
        T.clear(c)
        """,
        """
        for k in T.Pipelined(n, num_stages=2):
            T.copy(A[k * 64 + {i}, 0], a)
            T.gemm(a, a, c, transpose_B=True)
        """,
        "T.copy(c, B[0, 0])",
    ),
    "scalar": (
        """
        t = T.get_thread_binding()
        v0 = T.float32(A[t, 0])
        total = T.alloc_var(T.float32)
        """,
        """
        v{next} = v{i} * T.float32(A[t + {i}, 1]) + {i}
        if v{next} > n:
            total += v{next}
        B[t + {i}, 2] = total
        """,
        "",
    ),
    "separate-stores": (
        "t = T.get_thread_binding()",
        """
        if A[{i}, t % 64] > 0:
            B[{i}, t % 64] = n
        """,
        "",
    ),
}


def source(kind, length, in_loop=False):
    first, step, last = (textwrap.dedent(part).strip() for part in KINDS[kind])
    steps = (step.format(i=i, next=i + 1, row=i * 16 % 4096) for i in range(length))
    if in_loop:
        steps = ["for outer in T.serial(n):", *(textwrap.indent(step, "    ") for step in [*steps, "pass"])]
    body = "\n".join([first, *steps, last.format(last=length), "pass\n"])
    return HEADING + textwrap.indent(KERNEL + textwrap.indent(body, "    "), "    ")


def seconds_to_build(command, path, arch, runs):
    def once():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([command, "build", path, "--arch", arch, "-o", os.devnull], check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return min(once() for _ in range(runs))


def main():
    built = pathlib.Path(os.environ.get("TILECC_BUILD", pathlib.Path(__file__).parent.parent / "build"), "tilecc")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--length", type=int, default=100, help="steps in the shorter kernel")
    parser.add_argument("--arch", default="sm_90a")
    parser.add_argument("--in-loop", action="store_true", help="put all the steps in one serial loop")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=pathlib.Path, help="a folder for the .tile files")
    options = parser.parse_args()
    if not set(options.kinds) <= set(KINDS):
        parser.error(f"the kinds are {', '.join(KINDS)}")
    command = built if built.exists() else shutil.which("tilecc")

    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or pathlib.Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)

        def measure(kind, length):
            path = folder / f"{kind}-{length}.tile"
            path.write_text(source(kind, length, options.in_loop))
            return seconds_to_build(command, path, options.arch, options.runs)

        empty = measure("shared-buffers", 0)
        print(f"{'kind':20} {options.length:6} steps {10 * options.length:6} steps  ratio")
        for kind in options.kinds or KINDS:
            short, long = (measure(kind, length) - empty for length in (options.length, 10 * options.length))
            print(f"{kind:20} {short * 1e3:9.1f} ms {long * 1e3:9.1f} ms {long / short:6.1f}", flush=True)


if __name__ == "__main__":
    main()
