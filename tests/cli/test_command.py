"""The `tilecc` command, as a user meets it."""

import json
import os
import pathlib
import pty
import resource
import signal
import subprocess

import ml_dtypes
import numpy as np
import pytest

GEMM = pathlib.Path(__file__).parents[2] / "examples" / "gemm.tile"
SMALL_GEMM = [GEMM, "-D", "M=130", "-DN=72", "-DK=96", "-Dblock_N=64"]

SCALE = """\
n = T.dynamic("n")
dtype = T.float32

@T.prim_func
def scale(A: T.Tensor((n, 3, 4), dtype), factor: T.float32, B: T.Tensor((n, 3, 4), dtype), C: T.Tensor((n,), T.int32)):
    with T.Kernel(n, threads=32) as row:
        for i, j in T.Parallel(3, 4):
            B[row, i, j] = A[row, i, j] * factor
        C[row] = row
"""
COPY = """
dtype = T.float32

@T.prim_func
def copy(A: T.Tensor((24,), dtype), B: T.Tensor((24,), T.float32)):
    with T.Kernel(1, threads=32):
        T.copy(A, B)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scale.tile").write_text(SCALE)
    return tmp_path


def tilecc(*words, status=0, **options):
    done = subprocess.run(["tilecc", *map(str, words)], capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def scale(*words, **options):
    return tilecc("run", "scale.tile", "factor=2", "--out", "out", *words, **options)


def counting(dtype="float32"):
    return np.arange(24).reshape(2, 3, 4).astype(dtype)


# ---- run ----


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_the_example_multiplies(arch):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((130, 96), (96, 72)))
    np.save("a.npy", a), np.save("b.npy", b)
    printed = tilecc("run", *SMALL_GEMM, "--arch", arch, "A=a.npy", "B=b.npy", "--out", "x/y", "--check", "--time")
    np.testing.assert_array_equal(np.load("x/y/C.npy"), a.astype(float) @ b.astype(float))
    assert "C matches the reference in 9360 elements" in printed and "ms to compile" in printed
    assert os.listdir("x/y") == ["C.npy"]


def test_a_switch_may_be_defined_in_lower_case_but_not_by_another_word(folder):
    (folder / "scale.tile").write_text("twice = True\n" + SCALE.replace("* factor", "* (factor if twice else 1)"))
    np.save("a.npy", counting())
    for word, factor in (("false", 1), ("TRUE", 2)):
        scale("A=a.npy", f"-Dtwice={word}")
        np.testing.assert_array_equal(np.load("out/B.npy"), factor * counting())
    assert "twice is True or False" in scale("A=a.npy", "-Dtwice=off", status=2)


def test_random_inputs_follow_the_seed():
    first = tilecc("run", *SMALL_GEMM, "-Ddtype=bfloat16", "--check")
    assert first == tilecc("run", *SMALL_GEMM, "-Ddtype=bfloat16", "--check", "--seed", "0")
    assert first != tilecc("run", *SMALL_GEMM, "-Ddtype=bfloat16", "--check", "--seed", "1")


FLOAT32_PRODUCTS = """
@T.macro
def multiply(a, b, C, dtype):
    c = T.alloc_fragment((16, 16), dtype)
    T.gemm(a, b, c, clear_accum=True)
    T.copy(c, C)

@T.prim_func
def products(A: T.Tensor((16, 16)), B: T.Tensor((16, 16)), C: T.Tensor((3, 16, 16))):
    with T.Kernel(1, threads=64):
        a, b = T.alloc_shared((16, 16), T.float32), T.alloc_shared((16, 16), T.float32)
        T.copy(A, a)
        T.copy(B, b)
        multiply(a, b, C[0, :, :], T.float32)
        multiply(a, b, C[1, :, :], T.float64)
        if T.get_thread_binding() < 16:
            multiply(a, b, C[2, :, :], T.float32)
"""


def test_a_check_gives_each_float32_product_the_precision_that_it_has(folder):
    (folder / "products.tile").write_text(FLOAT32_PRODUCTS)
    assert "C matches" in tilecc("run", "products.tile", "--check", "--tolerance", "1e-5", "--out", "out")
    cut, wide, few = np.load("out/C.npy")
    assert abs(wide - few).max() < 1e-5 and abs(wide - cut).max() > 1e-3


def test_a_check_that_fails_says_where_and_saves_nothing(folder):
    message = tilecc("run", *SMALL_GEMM, "-DK=512", "--check", "--tolerance", "0", "--out", "out", status=1)
    assert "C differs from the reference" in message and "; C[" in message
    assert not (folder / "out").exists()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_every_form_of_npy_file(version, order, dtype):
    with open("a.npy", "wb") as file:
        np.lib.format.write_array(file, np.array(counting(dtype), order=order), version)
    scale("A=a.npy")
    np.testing.assert_array_equal(np.load("out/B.npy"), 2 * counting())


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_types_that_numpy_lacks_come_raw_or_as_float32(dtype):
    for saved in (getattr(ml_dtypes, dtype), np.float32):
        np.save("a.npy", (counting() % 5).astype(saved))
        scale("A=a.npy", f"-Ddtype={dtype}")
        np.testing.assert_array_equal(np.load("out/B.npy"), 2 * (counting() % 5))


@pytest.mark.parametrize(
    "dtype, saved, value, message",
    [
        ("float8_e4m3fn", "float8_e5m2", 1, "holds float8_e5m2"),
        ("float8_e5m2", "float8_e4m3fn", 1, "another type of ml_dtypes"),
        ("float4_e2m1fn", "float8_e4m3fn", 1, "another type of ml_dtypes"),
        ("int4", "int8", 8, "cannot hold 8, element 23"),
        ("int4", "int8", -9, "cannot hold -9"),
        ("uint4", "uint8", 16, "cannot hold 16"),
        ("float8_e4m3fn", "float32", 500, "cannot hold 500"),
        ("float8_e4m3fn", "float32", np.inf, "cannot hold inf"),
        ("float4_e2m1fn", "float32", np.nan, "cannot hold nan"),
        ("float8_e8m0fnu", "float32", -2, "cannot hold -2"),
    ],
)
def test_a_file_is_not_reinterpreted_wrapped_or_saturated(folder, dtype, saved, value, message):
    np.save("a.npy", np.array([1] * 23 + [value]).astype(getattr(ml_dtypes, saved, saved)))
    (folder / "copy.tile").write_text(COPY)
    assert message in tilecc("run", "copy.tile", f"-Ddtype={dtype}", "A=a.npy", status=1)


@pytest.mark.parametrize(
    "dtype, saved, values, rounded",
    [("int4", "int8", [-8, 7], [-8, 7]), ("float8_e4m3fn", "float32", [-450, 1.01], [-448, 1])],
)
def test_the_ends_of_a_narrow_types_range_are_taken(folder, dtype, saved, values, rounded):
    np.save("a.npy", np.array(values * 12, saved))
    (folder / "copy.tile").write_text(COPY)
    tilecc("run", "copy.tile", f"-Ddtype={dtype}", "A=a.npy", "--out", ".")
    assert np.load("B.npy").tolist() == rounded * 12


def test_a_size_may_be_named_and_may_be_zero():
    scale("n=5", "--check")
    np.testing.assert_array_equal(np.load("out/C.npy"), np.arange(5))
    scale("n=0", "--check")
    assert np.load("out/B.npy").shape == (0, 3, 4)


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda path: np.save(path, counting("float64")), "A is float32, but a.npy holds float64"),
        (lambda path: np.save(path, counting()[:, :2]), "(2, 2, 4)"),
        (lambda path: np.save(path, counting("complex64")), "complex"),
        (lambda path: np.save(path, counting(object)), "pickled"),
        (lambda path: np.save(path, np.zeros(3, "f4,i4")), "named fields"),
        (lambda path: np.savez("b.npz", counting()) or os.rename("b.npz", path), "zip archive"),
        (lambda path: np.save(path, counting()) or os.truncate(path, 150), "cut short"),
        (lambda path: np.savetxt(path, counting()[0]), "not a .npy file"),
        (lambda path: path.touch(), "empty"),
    ],
)
def test_bad_data_is_named(folder, spoil, message):
    spoil(folder / "a.npy")
    assert message in scale("A=a.npy", status=1)
    assert not (folder / "out").exists()


def test_outputs_are_written_whole_or_not_at_all(folder):
    scale("n=2")
    before = {path: path.read_bytes() for path in (folder / "out").iterdir()}
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    assert "cannot write out/B.npy" in scale("n=100", status=1, preexec_fn=limit, env={"PATH": os.environ["PATH"]})
    assert {path: path.read_bytes() for path in (folder / "out").iterdir()} == before


def test_a_terminal_gets_a_progress_bar_and_ctrl_c_stops_it(folder):
    ours, theirs = pty.openpty()
    words = ["tilecc", "run", GEMM, "-DM=4096", "-DN=4096", "-DK=1024", "--device", "sim", "--out", "out"]
    with subprocess.Popen(words, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        while b"blocks" not in shown:
            shown += os.read(ours, 1000)
        process.send_signal(signal.SIGINT)
    os.close(ours)
    assert b"simulating [" in shown and process.returncode == -signal.SIGINT
    assert not (folder / "out").exists()


# ---- build and explain ----


def test_build_writes_what_the_extension_says(folder):
    ptx = tilecc("build", GEMM, "--arch", "sm_80")
    assert ".target sm_80" in ptx and "mma.sync" in ptx
    tilecc("build", GEMM, "--arch", "sm_80", "-o", "g.ptx")
    assert (folder / "g.ptx").read_text() == ptx
    tilecc("build", "scale.tile", "--emit", "cubin")
    assert (folder / "scale.cubin").read_bytes().startswith(b"\x7fELF")
    tilecc("build", "scale.tile", "-o", "twice.c")
    assert "twice(" in (folder / "twice.h").read_text()


def test_each_pass_can_be_dumped_and_the_first_dump_parses():
    passes = [
        line.split()[3] for line in tilecc("build", GEMM, "--dump", "all").splitlines() if line.startswith("# ----")
    ]
    assert passes[0] == "parse" and "lower" in passes
    assert "wgmma" in tilecc("build", GEMM, "--arch", "sm_90a", "--dump", passes[-1])
    text = tilecc("build", GEMM, "--dump", "parse")
    assert tilecc("build", "-", "--dump", "parse", input=text) == text


def test_explain():
    plan = json.loads(tilecc("explain", GEMM, "--arch", "sm_90a", "--json"))
    assert plan["shared_bytes"] >= 4 * (128 + 256) * 64 * 2
    assert "wgmma" in tilecc("explain", GEMM, "--arch", "sm_90a")


def test_a_gemm_compiles_in_32_megabytes():
    limit = lambda: resource.setrlimit(resource.RLIMIT_DATA, (32 << 20, 32 << 20))
    assert "wgmma" in tilecc("build", GEMM, "--arch", "sm_90a", preexec_fn=limit)


# ---- Mistakes ----


def test_an_error_shows_its_line_and_a_caret(folder):
    (folder / "bad.tile").write_bytes(SCALE.replace("* factor", "* facteur").replace("    ", "\t").encode("utf-16"))
    assert tilecc("build", "bad.tile", status=1).splitlines() == [
        "bad.tile:8:34: error: the name 'facteur' is not defined",
        "\t\t\tB[row, i, j] = A[row, i, j] * facteur",
        "\t\t\t" + " " * 30 + "^",
    ]


def test_too_much_shared_memory_has_a_place():
    message = tilecc("build", GEMM, "-Dblock_K=1024", status=1)
    assert message.startswith(f"{GEMM}:") and "shared" in message


@pytest.mark.parametrize(
    "words, message",
    [
        ("", "usage: tilecc run"),
        ("compile scale.tile", "unknown command 'compile'"),
        ("run", "no file was given"),
        ("run absent.tile", "cannot read absent.tile"),
        ("run .", "cannot read ."),
        ("run scale.tile --fast", "unknown option '--fast'"),
        ("run scale.tile --device cpu", "auto|gpu|sim"),
        ("run scale.tile --out", "--out needs a value"),
        ("run scale.tile n=2", "factor=..."),
        ("run scale.tile factor=x", "takes a number"),
        ("run scale.tile Z=z.npy", "no parameter 'Z'"),
        ("run scale.tile a.npy", "NAME=FILE.npy"),
        ("build scale.tile --check", "belongs to 'tilecc run'"),
        ("build scale.tile --arch sm_70", "sm_80"),
        ("build scale.tile -D size=4", "no constant 'size'"),
        ("build scale.tile -D dtype=(", "in the definition dtype=("),
        ("build scale.tile --dump last", "no pass 'last'"),
        ("build scale.tile --kernel other", "only scale"),
        ("build scale.tile -o ./scale.tile", "would replace the source"),
    ],
)
def test_bad_usage(words, message):
    assert message in tilecc(*words.split(), status=2)
