"""Runs the code of the README and the manual's worked pages, and each example's own check."""

import importlib.util
import pathlib
import re
import shlex
import shutil
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def run(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/optimizing.md"])
def test_the_python_on_a_page_runs(page, tmp_path):
    program = "\n\n".join(blocks(page, "python"))
    if "import torch" in program and not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    assert "assert" in program
    (tmp_path / "page.py").write_text(program)
    run(sys.executable, "page.py", folder=tmp_path)


def test_the_commands_in_the_readme_run(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines() if line.startswith("tilecc ")]
    assert lines
    for line in lines:
        run(*shlex.split(line, comments=True), folder=tmp_path)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_passes_its_own_check(example, tmp_path):
    assert "matches" in run(sys.executable, example, folder=tmp_path)
