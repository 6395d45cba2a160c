"""The limits that docs/limits.md states, and the edges within them: long, empty and huge things."""

import functools
import os
import pathlib
import re
import resource
import runpy
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from tilecc import reference

ROOT = pathlib.Path(__file__).parents[2]
GEMM = ROOT / "examples" / "gemm.tile"
SCALING = runpy.run_path(str(ROOT / "benchmarks" / "scaling.py"))
HEADING = "@T.prim_func\ndef main(A: T.Tensor((4096,), T.uint32), n: T.int32):\n"


def kernel(body, launch="1, threads=128"):
    return f"{HEADING}    with T.Kernel({launch}):\n{textwrap.indent(body, ' ' * 8)}\n"


def nest(line, depth, innermost="A[0] = 1"):
    return "".join(f"{' ' * i}{line.format(i=i)}\n" for i in range(depth)) + " " * depth + innermost


def command(*words, source=None, limits=(), **options):
    def restrict():
        for kind, value in limits:
            resource.setrlimit(kind, (value, value))

    environment = {**os.environ, "TILECC_KEEP_PTX": "", "TILECC_PTXAS": ""}  # ptxas would take minutes over these
    words = ["tilecc", *map(str, words)]
    return subprocess.run(
        words, input=source, capture_output=True, text=True, preexec_fn=restrict, env=environment, **options
    )


# The limit as the manual writes it, the limit itself, and a file of a given size.
LIMITS = {
    "nesting": ("64", 64, lambda n: kernel(nest("if A[{i}] > n:", n - 1))),
    "dimensions": ("8", 8, lambda n: kernel(f"x = T.alloc_local({(1,) * n}, T.uint32)")),
    "elements": ("4,194,304", 1 << 22, lambda n: kernel(f"x = T.alloc_fragment(({n},), T.int8)")),
    "threads": ("1,024", 1024, lambda n: kernel("A[0] = 1", f"1, threads={n}")),
    "grid": ("65,535", 65535, lambda n: kernel("A[0] = 1", f"1, {n}")),
    "stages": ("64", 64, lambda n: kernel(f"for k in T.Pipelined(n, num_stages={n}):\n A[k] = 1")),
    "local memory": (
        "524,288",
        524288,
        lambda n: kernel(f"x = T.alloc_local(({n},), T.uint8)\nx[n] = 1\nA[0] = x[A[1]]"),
    ),
    "parameters": (
        "256",
        256,
        lambda n: kernel("pass").replace("n: T.int32", ", ".join(f"p{i}: T.int32" for i in range(n - 1))),
    ),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_is_reached_and_not_passed(name):
    stated, limit, source = LIMITS[name]
    assert stated in (ROOT / "docs" / "limits.md").read_text()
    reached, passed = (command("build", "-", source=source(size)) for size in (limit, limit + 1))
    assert reached.returncode == 0, reached.stderr
    assert passed.returncode == 1 and passed.stderr.startswith("<stdin>:") and str(limit) in passed.stderr


def test_a_macro_that_grows_without_end_is_refused():
    @T.macro
    def doubling(A, depth):
        if depth:
            doubling(A, depth - 1)
            doubling(A, depth - 1)
        else:
            for _ in (0,) * 1000:
                T.sync_threads()

    with pytest.raises(tilecc.CompileError, match=r"test_limits.py:\d+:\d+: error: .* at most 250000 statements"):

        @T.prim_func
        def main(A: T.Tensor((1,), T.int32)):
            with T.Kernel(1):
                doubling(A, 40)


def test_a_loop_too_long_to_unroll_stays_a_loop_and_says_so():
    source = kernel("for i in T.unroll(10**9):\n A[i % 4096] = i")
    assert len(command("build", "-", source=source).stdout) < 10_000
    assert "unroll" in command("explain", "-", source=source).stdout.partition("note: ")[2]


@pytest.mark.parametrize(
    "start, step, end",
    [
        ("v = A[0]", "v = v * v + 3", "A[1] = v"),
        ("v = T.uint32(n)", "v = v * v + 3", "A[1] = v"),
        ("v = T.alloc_var(T.uint32, A[0])", "v = v * v + 3", "A[1] = v"),
        ("for i in T.Parallel(1):\n v = A[i]", " v = v * v + 3", " A[i] = v"),
    ],
    ids=["loaded", "pure", "variable", "parallel"],
)
def test_a_long_chain_of_values_needs_little_stack(start, step, end):
    source = kernel("\n".join([start, *[step] * 10_000, end]), "1, threads=1")
    done = command(
        "run", "-", "n=5", "--check", "--device", "sim", source=source, limits=[(resource.RLIMIT_STACK, 512 << 10)]
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize("kind", SCALING["KINDS"])
def test_the_scaling_benchmarks_kernels_compile(kind, in_loop):
    done = command("build", "-", source=SCALING["source"](kind, 3, in_loop))
    assert done.returncode == 0 and "ret;" in done.stdout and ".global" in done.stdout, done.stderr


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_a_conflict_is_still_ordered_after_hundreds_of_separate_accesses(arch):
    stores = "".join(f"for i in T.Parallel(64):\n s[{row}, i] = A[i] + {row}\n" for row in range(300))
    loads = "for i in T.Parallel(64):\n A[64 + i] = s[3, 63 - i] + s[299, 63 - i]"
    body = f"s = T.alloc_shared((300, 64), T.uint32)\n{stores}{loads}"
    done = command(
        "run", "-", "n=1", "--check", "--device", "sim", "--arch", arch, source=kernel(body, "1, threads=64")
    )
    assert done.returncode == 0, done.stderr


# ---- Empty and huge tensors ----


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a"])
@pytest.mark.parametrize("size", ["M", "N", "K"])
def test_a_constant_size_of_zero(size, arch, tmp_path):
    sizes = {"M": 128, "N": 256, "K": 64, size: 0}
    definitions = [f"-D{name}={value}" for name, value in sizes.items()] + ["-Dstages=2"]
    done = command("run", GEMM, *definitions, "--arch", arch, "--check", "--device", "sim", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "C.npy"), np.zeros((sizes["M"], sizes["N"])))


HUGE, TILE = (1 << 31) + (1 << 20), 1024


def copy_near_the_end(shape, target, blocks):
    """Y = X + 1 in the last tiles, by way of shared memory. Every factor of the index fits int32."""
    first = HUGE // TILE - blocks

    @T.prim_func
    def main(X: T.Tensor(shape, T.uint8), Y: T.Tensor(shape, T.uint8)):
        with T.Kernel(blocks) as block:
            tile = T.alloc_shared((TILE,), T.uint8)
            T.copy(X[(first + block) * TILE] if len(shape) == 1 else X[first + block, :], tile)
            for i in T.Parallel(TILE):
                Y[((first + block) * TILE + i,) if len(shape) == 1 else (first + block, i)] = tile[i] + 1

    return tilecc.compile(main, target=target)


HUGE_SHAPES = pytest.mark.parametrize(
    "shape", [(HUGE,), (T.dynamic("n", "int64"),), (HUGE // TILE, TILE)], ids=["flat", "dynamic", "rows"]
)


@HUGE_SHAPES
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_a_tensor_past_two_to_the_31_elements(shape, target):
    x, y = np.zeros(HUGE, np.uint8), np.zeros(HUGE, np.uint8)  # only the touched pages take memory
    x[-2 * TILE :] = values = np.arange(2 * TILE) % 251
    copy_near_the_end(shape, target, 2)(x.reshape(-1, *shape[1:]), y.reshape(-1, *shape[1:]))
    np.testing.assert_array_equal(y[-2 * TILE :], values + 1)
    assert not y[: 1 << 21].any()


@pytest.mark.parametrize("length", [HUGE, T.dynamic("n", "int64")], ids=["constant", "dynamic"])
def test_a_dimension_past_the_copy_engines_coordinates(length):
    @T.prim_func
    def main(X: T.Tensor((2, length), T.uint8), Y: T.Tensor((2, 1024), T.uint8), start: T.int64):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 256), T.uint8)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(X[0, (start + k) * 256], tile)
                T.copy(tile, Y[0, k * 256], disable_tma=True)

    x = np.zeros((2, HUGE), np.uint8)
    x[:, -1024:] = np.arange(2048).reshape(2, 1024) % 251
    compiled = tilecc.compile(main, out_idx=1, target="sm_90a")
    np.testing.assert_array_equal(compiled(x, HUGE // 256 - 4), x[:, -1024:])
    assert ("bulk.tensor" in compiled.variants[0]) == (length is not HUGE)


@pytest.mark.parametrize("how", ["element", "copy", "shift", "loop", "loaded", "carried"])
@pytest.mark.parametrize("machine", ["evaluator", "sm_90a"])
def test_a_product_of_int32_sizes_indexes_a_flat_view(machine, how):
    m, n = T.dynamic("m, n")

    @T.prim_func
    def main(X: T.Tensor((m, n), T.uint8), Row: T.Tensor((1,), T.int32), Y: T.Tensor((64,), T.uint8)):
        with T.Kernel(1, threads=32):
            flat = T.reshape(X, (m * n,))
            if how == "copy":
                T.copy(flat[m * n - 64], Y)
            elif how == "carried":
                place = m * n - 64
                for k in T.serial(64):
                    Y[k] = flat[place] if place // n == m - 1 else 0
                    place += 1
            elif how == "loop":
                for k in T.serial(m * n - 64, m * n):
                    Y[k - m * n + 64] = flat[k]
            else:
                for i in T.Parallel(64):
                    row = Row[0] if how == "loaded" else m - 1
                    Y[i] = flat[(m << 15) - 64 + i if how == "shift" else row * n + n - 64 + i]

    main = reference.parse(main.script()) if how == "carried" else main  # as a pickled kernel is
    run = (
        functools.partial(reference.evaluate, main) if machine == "evaluator" else tilecc.compile(main, target=machine)
    )
    for rows in (3, 65536 + 32):
        x, y = np.zeros((rows, 1 << 15), np.uint8), np.zeros(64, np.uint8)
        x[-1, -64:] = np.arange(1, 65)
        run(x, np.array([rows - 1], np.int32), y)
        np.testing.assert_array_equal(y, np.arange(1, 65))


def test_a_grid_made_from_a_product_of_sizes_numbers_every_block():
    m, n = T.dynamic("m, n")

    @T.prim_func
    def main(A: T.Tensor((m,), T.uint8), B: T.Tensor((n,), T.uint8), Y: T.Tensor((12, 2), T.int64)):
        with T.Kernel(T.min(T.ceildiv(m * n, 1 << 30), 9), threads=1) as block:
            first = block * (1 << 30)
            if first < m * n:
                Y[block, 0], Y[block, 1] = first // n, first % n

    compiled = tilecc.compile(main, target="sm_90a")
    for rows, columns in [(40000, 50001), (100000, 70001), (200000, 70001)]:
        y = np.zeros((12, 2), np.int64)
        compiled(np.zeros(rows, np.uint8), np.zeros(columns, np.uint8), y)
        want = [divmod(first, columns) for first in range(0, rows * columns, 1 << 30)][:9]
        np.testing.assert_array_equal(y, want + [(0, 0)] * (12 - len(want)))
    assert not re.search(r"div\.[su]64", compiled.variants[0])


@pytest.mark.gpu
@HUGE_SHAPES
def test_every_element_of_a_huge_tensor_on_a_gpu(shape):
    torch = pytest.importorskip("torch")
    period = torch.arange(17, dtype=torch.uint8, device="cuda")  # 2^31 is no multiple of it
    x = period.repeat(HUGE // 17 + 1)[:HUGE]
    y = torch.zeros_like(x)
    copy_near_the_end(shape, "cuda", HUGE // TILE)(x.view(-1, *shape[1:]), y.view(-1, *shape[1:]))
    assert torch.equal(y, x.add_(1))


# ---- Exhausted memory, and full disks ----


def test_the_command_says_when_memory_runs_out():
    for words, source in [
        (["build", "-"], SCALING["source"]("straight-line", 3000)),
        (["run", GEMM, "-DM=1048576", "--device", "sim"], None),
    ]:
        done = command(*words, source=source, limits=[(resource.RLIMIT_AS, 48 << 20)])
        assert done.returncode == 1 and "memory" in done.stderr and not done.stdout


def test_python_raises_memory_error_and_goes_on(tmp_path):
    (tmp_path / "long.tile").write_text(SCALING["source"]("straight-line", 1000))
    (tmp_path / "short.tile").write_text(SCALING["source"]("straight-line", 1))
    script = """if True:
        import resource, tilecc, tilecc.reference
        long, short = (tilecc.reference.parse(open(name).read()) for name in ("long.tile", "short.tile"))
        before = tilecc.compile(short).get_kernel_source()
        room = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (32 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        try:
            tilecc.compile(long)
        except MemoryError:
            print(tilecc.compile(short).get_kernel_source() == before)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "True\n", done.stderr


@pytest.mark.parametrize(
    "words",
    [["build", "-o", "k.ptx"], ["build", "-o", "k.c"], ["explain", "--html", "k.html"]],
    ids=lambda words: words[-1],
)
def test_a_file_that_cannot_be_finished_leaves_the_old_ones(words, tmp_path):
    assert command(words[0], GEMM, *words[1:], cwd=tmp_path).returncode == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = command(words[0], GEMM, "-DM=256", *words[1:], cwd=tmp_path, limits=[(resource.RLIMIT_FSIZE, 4000)])
    assert done.returncode == 1 and f"cannot write {words[-1]}" in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_python_leaves_nothing_when_it_cannot_write(tmp_path):
    compiled = tilecc.compile(reference.parse(kernel("A[0] = 1")))
    (tmp_path / "k.c").mkdir()
    for export in (compiled.export, compiled.export_ptx):
        with pytest.raises((OSError, RuntimeError), match="directory"):
            export(tmp_path / "k.c")
    assert os.listdir(tmp_path) == ["k.c"]
