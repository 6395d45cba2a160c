"""Kernels exported as C, and the installed library."""

import os
import pathlib
import shutil
import subprocess
import sys

import pytest

import tilecc
import tilecc.language as T
from launch_kernels import gemm, reverse_in_two_steps, rotate_across_the_grid, scale

HERE = pathlib.Path(__file__).parent
EXAMPLES = HERE.parent.parent / "examples" / "c"

PRELUDE = """
import ctypes, sys, numpy as np
from harness import blank, distinct, product, same, small
from launch_kernels import aligned
library = ctypes.CDLL(sys.argv[1])

def call(name, *arguments):
    pointers = (ctypes.c_void_p(each.ctypes.data) if isinstance(each, np.ndarray) else each for each in arguments)
    return getattr(library, name)(*pointers, None)
"""


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def finding_the_mock(mock_gpu):
    return {**mock_gpu, "LD_LIBRARY_PATH": os.path.dirname(mock_gpu["TILECC_LIBCUDA"])}


@pytest.fixture
def run_exported(cc, finding_the_mock, tmp_path):
    """Exports the function under that name, and runs a script that calls it on the mock GPU."""

    def run(name, function, script, out_idx=None):
        tilecc.compile(function, out_idx, target="sm_90a").export(tmp_path / f"{name}.c")
        cc("-std=c11", "-Wshadow", "-shared", "-fPIC", tmp_path / f"{name}.c", "-o", tmp_path / "exported.so")
        paths = [finding_the_mock["PYTHONPATH"], str(HERE), str(HERE.parent / "acceptance")]
        environment = {**finding_the_mock, "PYTHONPATH": os.pathsep.join(paths)}
        output_of(sys.executable, "-c", f"{PRELUDE}\nif True:{script}", tmp_path / "exported.so", env=environment)
        return (tmp_path / f"{name}.h").read_text()

    return run


def test_an_exported_gemm_takes_any_size_and_alignment(run_exported):
    script = """
        for rows, depth, offset in [(700, 64, 0), (5, 40, 0), (130, 64, 1), (3, 0, 0), (0, 64, 0)]:
            a, b = aligned(small(rows, depth, dtype="float16"), offset), aligned(small(depth, 128, dtype="float16"))
            c = aligned(blank(rows, 128))
            assert call("gemm", a, b, c, rows, depth) == 0
            same(c, product(a, b))
        assert call("gemm", a, b, c, -1, 64) == call("gemm", None, b, c, 8, 64) == 1
    """
    header = run_exported("gemm", gemm(K=T.dynamic("K"), stages=4), script)
    assert "int gemm(const void *A, const void *B, float *C, int32_t M, int32_t K, void *stream);" in header


def test_exported_scalars_workspaces_and_grid_barriers(run_exported):
    script = """
        x = aligned(distinct(200))
        assert call("scale", x, ctypes.c_double(-1.5), x, 200) == 0
        same(x, -1.5 * distinct(200))
    """
    run_exported("scale", scale("float64"), script)
    script = """
        x, y = aligned(distinct(70)), aligned(blank(70))
        assert call("reverse", x, y, 70) == 0
        same(y, 2 * x[::-1])
    """
    run_exported("reverse", reverse_in_two_steps(), script)
    script = """
        x, y = aligned(blank(4, dtype="int32")), aligned(blank(4, dtype="int32"))
        assert call("rotate", x, y) == 0
        same(y, [11, 12, 13, 10])
    """
    run_exported("rotate", rotate_across_the_grid(4), script)


def test_exported_code_treats_outputs_as_the_library_does(run_exported):
    n, pitch = T.dynamic("n, pitch")

    @T.prim_func
    def sums(X: T.Tensor((n,)), Fresh: T.Tensor((1,)), Kept: T.Tensor((1,)), Rows: T.StridedTensor((2, 2), (pitch, 1))):
        partial = T.alloc_global((1,), "float32")
        with T.Kernel(n, threads=1) as i:
            for total in (Fresh, Kept, partial):
                T.atomic_add(total[0], X[i])
        with T.Kernel(n, threads=1) as i:
            if i == 0:
                T.fill(Rows, partial[0])

    script = """
        x, fresh, kept, rows = (aligned(np.full(4, 2, "float32")) for _ in range(4))
        assert call("sums", x, fresh, kept, rows, 4, 2) == 0
        same([fresh[0], kept[0], *rows], [8, 10, 8, 8, 8, 8])
        assert call("sums", x, fresh, kept, rows, 0, 2) == 0 == fresh[0]
        assert call("sums", x, fresh, kept, rows, 4, 0) == call("sums", x, fresh, kept, rows, 4, 1) == 1
    """
    assert "Fresh: float32, shape (1), strides (1), cleared first" in run_exported("sums", sums, script, out_idx=1)


def test_any_names_give_valid_c(cc, tmp_path):
    n = T.dynamic("*/\\")

    @T.prim_func
    def größe(int: T.Tensor((n,), "float32"), int_: T.Tensor((n,), "float32"), stream: T.int32, é: T.bool):
        with T.Kernel(1, threads=32):
            int_[0] = int[0] + stream + é

    kernel = tilecc.compile(größe)
    kernel.export(tmp_path / "main.c")
    cc("-std=c11", "-fsyntax-only", tmp_path / "main.c")
    assert "int main_(const float *int_, float *int__, int32_t stream_, bool x__, " in (tmp_path / "main.h").read_text()
    with pytest.raises(ValueError, match="ends in .c"):
        kernel.export(tmp_path / "kernel.txt")
    with pytest.raises(RuntimeError, match="cannot write .*absent/kernel.h: No such file"):
        kernel.export(tmp_path / "absent" / "kernel.c")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["main.c", "main.h"]


def test_the_exported_example(cc, cuda_include, finding_the_mock, tmp_path):
    output_of("tilecc", "build", EXAMPLES / "add.tile", "--arch", "sm_90a", "--emit", "c", "-o", tmp_path / "add.c")
    driver = ["-isystem", cuda_include, "-L", finding_the_mock["LD_LIBRARY_PATH"], "-l:libcuda.so.1"]
    cc(EXAMPLES / "exported.c", tmp_path / "add.c", "-I", tmp_path, *driver, "-o", tmp_path / "exported")
    assert output_of(tmp_path / "exported", env=finding_the_mock) == "2999 + 2999 = 5998\n"


@pytest.fixture(scope="module")
def installed(build_folder, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", build_folder, "--prefix", prefix)
    return prefix


def test_the_installed_library_serves_cmake(installed, mock_gpu, tmp_path):
    output_of("cmake", "-S", EXAMPLES, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={installed}")
    output_of("cmake", "--build", tmp_path)
    no_gpu = {**mock_gpu, "TILECC_LIBCUDA": str(tmp_path / "absent.so")}
    assert output_of(tmp_path / "with_library", env=no_gpu) == "2.5 x 999 = 2497.5, in the simulator\n"
    assert output_of(tmp_path / "with_library", env=mock_gpu) == "2.5 x 999 = 2497.5, on the GPU\n"
    assert tilecc.__version__ in output_of(installed / "bin" / "tilecc", "--version")


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
def test_the_installed_library_serves_pkg_config(cc, installed, tmp_path):
    (folder,) = installed.glob("lib*/**/pkgconfig")
    flags = output_of("pkg-config", "--cflags", "--libs", "tilecc", env={**os.environ, "PKG_CONFIG_PATH": str(folder)})
    cc(EXAMPLES / "with_library.c", *flags.split(), f"-Wl,-rpath,{folder.parent}", "-o", tmp_path / "example")
    assert output_of(tmp_path / "example").startswith("2.5 x 999 = 2497.5")


def test_the_library_shows_only_its_public_names(build_folder):
    names = [
        line.split()[-1] for line in output_of("nm", "-D", "--defined-only", build_folder / "libtilecc.so").splitlines()
    ]
    assert {"tilecc_compile", "tilecc_sim_run", "tilecc_builder_new"} <= set(names)
    assert [name for name in names if not name.startswith(("tilecc_", "_"))] == []


def test_the_command_runs_checks_and_times_on_a_gpu(mock_gpu):
    shown = output_of(
        "tilecc", "run", EXAMPLES / "add.tile", "-D", "n=2000", "--device", "gpu", "--check", "--time", env=mock_gpu
    )
    assert "Mock GPU 0" in shown and "250" in shown
