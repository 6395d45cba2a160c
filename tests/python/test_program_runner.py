"""tools/run_programs.py tells each way that a program can end from the others."""

import json
import pathlib
import subprocess
import sys

import pytest

pytest.importorskip("torch")

RUNNER = pathlib.Path(__file__).parents[2] / "tools" / "run_programs.py"

KERNELS = """\
import tilelang, torch
import tilelang.language as T

@tilelang.jit
def double(A):
    N = T.const("N")
    A: T.Tensor((N,), T.float32)
    B = T.empty((N,), T.float32)
    with T.Kernel(T.ceildiv(N, 32), threads=32) as block:
        for i in T.Parallel(32):
            B[block * 32 + i] = 2 * A[block * 32 + i]
    return B

def check(factor, length=40):
    a = torch.randn(length, device="cuda")
    assert a.is_cuda
    torch.testing.assert_close(double(a), a * factor)
"""

TESTS = """\
import pytest
from kernels import check

@pytest.mark.parametrize("length", range(1, 50))
def test_right(length):
    check(2, length)

def test_wrong():
    check(3)
"""

PROGRAMS = {
    "kernels.py::check(2)": "passed",
    "kernels.py::check(3)": "wrong",
    "kernels.py::print('Results match:', False)": "wrong",
    "kernels.py::T.frobnicate": "refused",
    "kernels.py::double(torch.zeros(4, dtype=torch.int32))": "refused",
    "kernels.py::1 / 0": "error",
    "kernels.py::import os; os.kill(os.getpid(), 9)": "crashed",
}


def run(folder, lines, *options):
    (folder / "project").mkdir()
    (folder / "project" / "kernels.py").write_text(KERNELS)
    (folder / "project" / "test_kernels.py").write_text(TESTS)
    (folder / "list.txt").write_text("".join(f"project/{line}\n" for line in lines))
    command = [sys.executable, RUNNER, folder / "list.txt", "--root", folder, "--json", folder / "out.json", *options]
    done = subprocess.run([*command, "--jobs", "2", "--no-ptxas"], capture_output=True, text=True)
    results = json.loads((folder / "out.json").read_text())["results"]
    return done, {result["case"] or result["program"].removeprefix("project/"): result for result in results}


def test_statuses_in_the_simulator(tmp_path):
    done, results = run(tmp_path, [*PROGRAMS, "test_kernels.py"], "--device", "sim", "--sample", "2", "--evaluate", "1")
    statuses = {name: result["status"] for name, result in results.items()}
    assert statuses == {**PROGRAMS, "test_right": "passed", "test_wrong": "wrong"}
    assert results["test_right"]["kernels"] == 2
    assert results["kernels.py::check(2)"]["evaluator"] == ["agrees in 40 elements (double)"]
    assert done.returncode == 1 and "refused: tilecc has no T.frobnicate" in done.stdout


def test_with_no_device_any_size_compiles_and_a_hang_is_ended(tmp_path):
    huge, endless = "kernels.py::check(3, 1 << 30); check(2)", "kernels.py::import signal; signal.pause()"
    _, results = run(tmp_path, [huge, endless], "--device", "none", "--limit", "8")
    assert (results[huge]["status"], results[huge]["kernels"]) == ("compiled", 2)
    assert results[endless]["status"] == "timeout"
