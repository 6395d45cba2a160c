"""Our side of the CUDA driver's interface: against cuda.h, and against a mock."""

import pathlib
import re
import subprocess
import sys

HERE = pathlib.Path(__file__).parent
ROOT = HERE.parent.parent


def test_our_declarations_match_cuda_h(cc, cuda_include, tmp_path):
    def facts(*flags):
        cc(*flags, "-I", ROOT / "src", HERE / "cuda_abi_check.c", "-o", tmp_path / "check")
        return subprocess.run([tmp_path / "check"], capture_output=True, text=True, check=True).stdout.splitlines()

    ours = facts()
    assert ours == facts("-DTILECC_USE_CUDA_H", "-isystem", cuda_include)
    assert "cuLaunchKernelEx" in ours


def test_launches_on_a_mock_gpu(mock_gpu):
    command = [sys.executable, "-m", "pytest", "-q", "--no-ptxas", "-p", "no:cacheprovider", HERE / "mock_gpu_cases.py"]
    done = subprocess.run(command, env=mock_gpu, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_assertion_that_nothing_has_raised_is_printed_when_the_process_ends(mock_gpu):
    script = (
        "import numpy as np, tilecc, launch_kernels as k; x = np.zeros(4, np.int32);"
        "tilecc.compile(k.assert_positive())._launcher.launch("
        "((x.ctypes.data, 'int32', 0, False, (1,), (1,)),), None, 0, 0, None, 0, (), None); print('returned')"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=HERE, env=mock_gpu, capture_output=True, text=True)
    assert done.stdout == "returned\n"
    assert re.search(r"tilecc: .*launch_kernels.py:\d+: .*must be positive", done.stderr)


def test_a_missing_driver_is_explained(mock_gpu, tmp_path):
    script = "from tilecc import _native, gpu; print(gpu.gpus(), gpu.default_arch()); _native.synchronize(0, 0)"
    environment = {**mock_gpu, "TILECC_LIBCUDA": str(tmp_path / "absent.so"), "TILECC_ARCH": "sm_80"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout == "() sm_80\n"
    assert "RuntimeError: there is no CUDA driver" in done.stderr
