"""What an editor, help() and the manual say of the names under `T.`."""

import importlib.util
import inspect
import json
import pathlib
import pydoc
import re
import subprocess
import sys

import pytest

import tilecc
import tilecc.language as T
from tilecc import reference
from tilecc.staging.descriptions import descriptions

ROOT = pathlib.Path(__file__).parents[2]


def test_the_stubs_and_the_manual_are_those_of_the_table():
    specification = importlib.util.spec_from_file_location("describe_names", ROOT / "tools" / "describe_names.py")
    tool = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(tool)
    stale = [path.name for path, text in tool.files().items() if path.read_text() != text]
    assert not stale, "run tools/describe_names.py"


def test_every_name_is_in_the_manual():
    page = (ROOT / "docs" / "language-names.md").read_text()
    assert [name for name in descriptions() if not re.search(rf"`{re.escape(name)}[`(]", page)] == []


def test_every_operation_has_a_signature_and_a_meaning():
    for name, row in descriptions().items():
        assert row.meaning.endswith("."), name
        if row.spelling is not None and "." not in name:
            assert getattr(T, name).__doc__ and inspect.signature(getattr(T, name)) is not None


def test_help_shows_the_defaults_and_explains_the_keywords():
    assert inspect.signature(T.reduce_sum).parameters["dim"].default == -1
    shown = pydoc.render_doc(T.gemm, renderer=pydoc.plaintext)
    assert "gemm(A, B, C, transpose_A=False" in shown and "`transpose_B`: `B` is stored as N x K" in shown


@pytest.mark.parametrize(
    "theirs, ours", [("dot", "T.gemm"), ("where", "T.if_then_else"), ("arange", "T.Parallel"), ("load", "T.copy")]
)
def test_a_name_from_triton_or_numpy_is_answered_with_ours(theirs, ours):
    with pytest.raises(AttributeError, match=ours):
        getattr(T, theirs)
    with pytest.raises(tilecc.CompileError, match=ours):
        reference.parse(f"T.{theirs}\n@T.prim_func\ndef main(): pass")


def test_the_answers_name_only_what_exists():
    answers = re.findall(r"\bT\.(\w+)", (ROOT / "src" / "language" / "names.c").read_text())
    assert len(answers) > 30 and [name for name in answers if not hasattr(T, name)] == []


def test_pyright_accepts_the_examples_and_finds_mistakes(tmp_path):
    pytest.importorskip("pyright")
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "readme.py").write_text(example)
    (tmp_path / "wrong.py").write_text(example.replace("T.gemm", "T.gemn").replace("num_stages", "stages"))
    settings = {"reportInvalidTypeForm": False, "extraPaths": [str(ROOT / "python")]}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    bare = pathlib.Path(sys.base_prefix, "bin", "python3")  # without PyTorch, whose own types take long to check
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", bare, ".", ROOT / "examples"]
    report = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout)
    errors = [each for each in report["generalDiagnostics"] if each["rule"] != "reportMissingImports"]
    found = [(pathlib.Path(each["file"]).name, re.findall(r'"(\w+)"', each["message"])[:1]) for each in errors]
    assert found == [("wrong.py", ["stages"]), ("wrong.py", ["gemn"])], errors
