"""A mock of the CUDA driver, and a C compiler for the programs that these tests write."""

import os
import pathlib
import subprocess

import pytest

HERE = pathlib.Path(__file__).parent
ROOT = HERE.parent.parent


@pytest.fixture(scope="session")
def build_folder():
    return pathlib.Path(os.environ.get("TILECC_BUILD", ROOT / "build")).absolute()


@pytest.fixture(scope="session")
def cc():
    def compile_c(*arguments):
        done = subprocess.run(
            ["cc", "-Wall", "-Wextra", "-Werror", *map(str, arguments)], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    return compile_c


@pytest.fixture(scope="session")
def mock_gpu(cc, cuda_include, build_folder, tmp_path_factory):
    """The environment in which a child process takes the mock for the driver."""
    library = tmp_path_factory.mktemp("mock") / "libcuda.so.1"
    includes = ["-isystem", cuda_include, "-I", ROOT / "include"]
    links = ["-L", build_folder, f"-Wl,-rpath,{build_folder}", "-ltilecc", "-lpthread"]
    cc("-shared", "-fPIC", *includes, HERE / "mock_cuda.c", "-o", library, *links)
    return {**os.environ, "TILECC_LIBCUDA": str(library), "TILECC_PTXAS": ""}
