"""Programs that import tilelang, run in processes of their own."""

import subprocess
import sys
import textwrap

import pytest

PROGRAM = """\
import sys

import numpy as np
import tilelang
import tilelang.language as T
from helper import FACTOR


@tilelang.jit(out_idx=[-1], pass_configs={tilelang.PassConfigKey.TL_DISABLE_TMA_LOWER: True})
def scale(length):
    @T.prim_func
    def main(A: T.Tensor((length,), "int32"), B: T.Tensor((length,), "int32")):
        with T.Kernel(tilelang.cdiv(length, 2), threads=32) as block:
            for i in T.Parallel(2):
                B[2 * block + i] = A[2 * block + i] * FACTOR

    return main


if __name__ == "__main__":
    print(scale(3)(np.array(sys.argv[1:], np.int32)).tolist())
"""


def python(*arguments, folder=None):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, capture_output=True, text=True)


def run_script(folder, text):
    (folder / "script.py").write_text(textwrap.dedent(text))
    return python("-m", "tilecc.compat", folder / "script.py")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "helper.py").write_text("FACTOR = 7\n")
    return tmp_path


def test_a_script_runs_with_its_arguments_and_neighbours(project):
    assert python("-m", "tilecc.compat", project / "program.py", 1, 2, 3).stdout == "[7, 14, 21]\n"


def test_a_module_runs(project):
    assert python("-m", "tilecc.compat", "-m", "program", 4, 5, 6, folder=project).stdout == "[28, 35, 42]\n"


def test_one_import_is_enough(project):
    (project / "program.py").write_text("import tilecc.compat\n" + PROGRAM)
    assert python(project / "program.py", 0, 1, 0).stdout == "[0, 7, 0]\n"


def test_the_exit_status_is_the_programs(tmp_path):
    assert run_script(tmp_path, "raise SystemExit(5)").returncode == 5
    assert python("-m", "tilecc.compat").returncode == 2
    missing = python("-m", "tilecc.compat", tmp_path / "absent.py")
    assert missing.returncode == 2 and "absent.py" in missing.stderr


def test_every_listed_name_exists_and_none_imports_torch(tmp_path):
    done = run_script(
        tmp_path,
        """
        import importlib, sys
        import tilelang
        from tilecc.compat.names import MODULES, SAME

        for name in SAME:
            assert importlib.import_module(name).__name__ == SAME[name]
        for name, members in MODULES.items():
            for member in members:
                getattr(importlib.import_module(name), member)
        assert "torch" not in sys.modules
        """,
    )
    assert done.returncode == 0, done.stderr


def test_the_ways_that_programs_spell_their_imports(tmp_path):
    done = run_script(
        tmp_path,
        """
        import tilecc, tilelang
        from tilelang.jit import JITKernel
        from tilelang.env import env
        from tilelang.autotuner import *
        from tilelang import language as T, tvm
        from tilelang.contrib import nvcc
        from tilelang.utils.target import determine_target
        from tvm import tir

        assert tilelang.jit is tilecc.jit and JITKernel is tilecc.Kernel and tilelang.env is env
        assert T is tilecc.language and autotune is tilecc.autotune and tilelang.math.next_power_of_2(5) == 8
        assert nvcc.get_target_compute_version(determine_target("cuda -arch=sm_80")) == "8.0"
        assert tilelang.carver.arch.driver.get_num_sms() > 0 and tvm.DataType("float16").bits == 16
        assert int(tir.const(3, "uint8") << 1) == 6 and isinstance(T.symbolic("n"), tir.Var)
        """,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "line, named",
    [
        ("import tilelang.rocm.intrinsics", "tilelang.rocm"),
        ("import tilelang; tilelang.register_cuda_postproc", "tilelang.register_cuda_postproc"),
        ("from tilelang.carver import matmul_analysis", "tilelang.carver.matmul_analysis"),
        ("from tilelang.carver.arch import CUDA; CUDA('cuda')", "tilelang.carver.arch.CUDA"),
    ],
)
def test_what_is_missing_is_named(tmp_path, line, named):
    last = run_script(tmp_path, line).stderr.splitlines()[-1]
    assert named.rpartition(".")[2] in last and named.rpartition(".")[0] in last


def test_every_pass_option_is_accepted():
    import tilecc
    import tilecc.language as T

    @T.prim_func
    def main(A: T.Tensor((1,))):
        with T.Kernel(1, threads=1):
            A[0] = T.exp(A[0])

    keys = [key for key in tilecc.PassConfigKey if "." in key.value and "COMPILE_FLAGS" not in key.name]
    plain = tilecc.compile(main, pass_configs=dict.fromkeys(keys, False)).get_kernel_source()
    fast = tilecc.compile(main, pass_configs={tilecc.PassConfigKey.TL_ENABLE_FAST_MATH: True}).get_kernel_source()
    assert fast != plain and fast == tilecc.compile(main, compile_flags=["-O3", "--use_fast_math"]).get_kernel_source()
    with pytest.raises(tilecc.CompileError, match=r"tl\.no_such_option"):
        tilecc.compile(main, pass_configs={"tl.no_such_option": True})


def test_compile_flags_on_floating_point():
    import numpy as np

    import tilecc
    import tilecc.language as T

    @T.prim_func
    def main(A: T.Tensor((2,))):
        with T.Kernel(1, threads=1):
            A[0] = A[0] * A[0] - A[1]

    for flags, lost in [("--fmad=true --ftz=false --prec-div=false", 2.0**-24), ("-O3 --fmad=false", 0)]:
        values = np.array([1 + 2**-12, 1 + 2**-11], np.float32)
        tilecc.compile(main, compile_flags=flags)(values)
        assert values[0] == lost
    with pytest.raises(tilecc.CompileError, match="--ftz=true"):
        tilecc.compile(main, compile_flags=["--ftz", "true"])


def test_packed_fields_are_decoded(tmp_path):
    done = run_script(
        tmp_path,
        """
        import numpy as np
        import tilelang
        import tilelang.language as T
        from tilelang import quantize
        from tilelang.jit.adapter.base import BaseKernelAdapter

        @T.prim_func
        def main(A: T.Tensor((1,), "int8"), B: T.Tensor((4, 2), "float16")):
            with T.Kernel(1, threads=2):
                i, bits = T.get_thread_binding(), T.DataType("int4").bits
                B[0, i] = quantize._tir_packed_to_unsigned_convert("int", 8)(bits, A[0], i, dtype="float16")
                B[1, i] = quantize._tir_packed_to_signed_convert("int", 8)(bits, A[0], i, "float16")
                B[2, i] = quantize._tir_packed_int_to_int_convert("int", 8)(bits, A[0], i, "float16")
                B[3, i] = quantize._tir_packed_to_unsigned_convert_with_zeros("int", 8)(bits, A[0], i, 5, "float16")

        decoded = tilelang.compile(main, out_idx=-1)(np.array([0xE3 - 256], np.int8))
        assert decoded.tolist() == [[3, 14], [-5, 6], [3, -2], [-2, 9]]
        assert BaseKernelAdapter(None, main.params, -1).result_idx == [1]
        """,
    )
    assert done.returncode == 0, done.stderr


def test_output_is_suppressed_and_comes_back(tmp_path):
    script = """
        import os
        from tilelang.profiler.bench import suppress_stdout_stderr
        print("before")
        with suppress_stdout_stderr():
            print("hidden")
            os.write(2, b"hidden")
        print("after")
    """
    result = run_script(tmp_path, script)
    assert (result.stdout, result.stderr) == ("before\nafter\n", "")
