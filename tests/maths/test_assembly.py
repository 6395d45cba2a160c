"""The C tests of the middle end use every operator on every type. What they print must assemble too."""

import os
import pathlib
import subprocess

import pytest


@pytest.mark.parametrize("program", ["test_select", "test_opt"])
def test_hand_built_code_assembles(program, request):
    if not request.config.assembler:
        pytest.skip("ptxas is turned off")
    folder = pathlib.Path(os.environ["TILECC_KEEP_PTX"])
    folder.mkdir(exist_ok=True)
    subprocess.run([program], check=True, env=os.environ | {"TILECC_TEST_PROGRAMS": "20"})
    assert any(folder.glob("*.ptx"))  # each is assembled as the test ends
