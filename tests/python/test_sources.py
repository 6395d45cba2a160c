"""Kernels in files of every form, and errors that point into them."""

import importlib.util
import linecache
import subprocess
import sys
import traceback

import pytest

import tilecc
import tilecc.language as T

KERNEL = """\
import tilecc.language as T

def make(length):
    @T.prim_func
    def main(A: T.Tensor((length,), T.int32)):
        with T.Kernel(1, threads=1):
            A[0] = 7
    return main
"""


def load(tmp_path, content, name="kernels"):
    path = tmp_path / f"{name}.py"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    specification = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


FORMS = {
    "crlf": KERNEL.replace("\n", "\r\n"),
    "bom": "\ufeff" + KERNEL,
    "tabs": KERNEL.replace("    ", "\t"),
    "accents": KERNEL.replace("length", "größe").replace("A[", "Été[").replace("A:", "Été:"),
    "latin1": ("# coding: latin-1\n" + KERNEL.replace("length", "größe")).encode("latin-1"),
    "postponed_annotations": "from __future__ import annotations\n" + KERNEL,
    "string_in_the_margin": KERNEL.replace("            A[0]", '            """a\nb"""\n            A[0]').replace(
        "    return", '        """c\nd"""\n    return'
    ),
    "comment_in_the_margin": KERNEL.replace("            A[0]", "# note\n\f\n            A[0]"),
    "no_final_newline": KERNEL.rstrip(),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_file(tmp_path, form):
    function = load(tmp_path, FORMS[form], f"kernels_é_{form}").make(3)
    assert tilecc.compile(function, out_idx=0)()[0] == 7
    assert "(3,)" in function.script()


def test_a_kernel_is_not_built_from_text_that_was_edited_after_the_import(tmp_path):
    module = load(tmp_path, KERNEL)
    (tmp_path / "kernels.py").write_text(KERNEL.replace("= 7", "= 80"))
    with pytest.raises(tilecc.CompileError, match="'main' has changed or moved since this file was imported"):
        module.make(3)
    (tmp_path / "kernels.py").write_text(KERNEL + "unrelated = 1\n")
    assert tilecc.compile(module.make(3), out_idx=0)()[0] == 7


def test_a_notebook_cell():
    name = "<cell-1>"
    linecache.cache[name] = (len(KERNEL), None, KERNEL.splitlines(keepends=True), name)
    names = {}
    exec(compile(KERNEL, name, "exec"), names)
    assert tilecc.compile(names["make"](1), out_idx=0)().tolist() == [7]


def test_source_that_was_never_kept_is_refused():
    names = {}
    exec(compile(KERNEL, "<lost>", "exec"), names)
    with pytest.raises(tilecc.CompileError, match="source of 'main' cannot be read"):
        names["make"](1)


def test_postponed_annotations_in_an_eager_body_see_the_enclosing_function(tmp_path):
    module = load(
        tmp_path,
        """\
from __future__ import annotations
import tilecc, tilecc.language as T

def make(length):
    @tilecc.jit
    def fill(A, value: T.int32, unused: Undefined = None):
        A: T.Tensor((length,), T.int32)
        with T.Kernel(1, threads=1):
            A[0] = value
    return fill
""",
    )
    assert "(5,)" in module.make(5).get_tir().script()


def test_an_unknown_name_is_shown_under_a_caret_without_our_frames(tmp_path):
    module = load(tmp_path, KERNEL.replace("= 7", '= len("é") + T.frobnicate(1)'))
    with pytest.raises(tilecc.CompileError) as caught:
        module.make(1)
    heading, line, caret = str(caught.value).splitlines()
    assert heading.startswith(f"{module.__file__}:7:") and "T.frobnicate" in heading
    assert sys.version_info < (3, 11) or line[caret.index("^") :].startswith("T.frobnicate")
    files = [frame.filename for frame in traceback.extract_tb(caught.value.__traceback__)]
    assert files[-1] == module.__file__
    assert sum(file.startswith(tilecc.__path__[0]) for file in files) <= 1
    assert not hasattr(T, "frobnicate")


@pytest.mark.parametrize(
    "body, says",
    [
        ("for i in T.Parallel(2):\n x = A[i]\nA[0] = x", r":9:.*\bx\b"),
        ("for i in [0, 1]:\n if A[i] > 0:\n  break", ":9:.*unrolled by Python"),
        ("A[0] = sorted([A[0], A[1]])[0]", ":7:.*only known when the kernel runs"),
        ("A[0] = bytes(2)[A[0]]", ":7:.*Python needs a number"),
        ("A[0] = object()", ":7:.*object cannot be used"),
        ("A[0] = 1 << 70", ":7:.*64 bits"),
        ("A[0] = T.atomic_add(A[1], 1, return_prev=True) if A[0] > 0 else 0", ":7:.*atomic_add cannot be an arm"),
        ("a, b = A[0], A[1], A[0]", ":7:.*3 values into 2"),
        ("T.const('N')", ":7:.*for eager functions"),
    ],
)
def test_refusals(tmp_path, body, says):
    module = load(tmp_path, KERNEL.replace("A[0] = 7", body.replace("\n", "\n            ")))
    with pytest.raises(tilecc.CompileError, match=says):
        module.make(2)


def test_a_parameter_needs_a_type(tmp_path):
    module = load(tmp_path, KERNEL.replace("T.int32)):", "T.int32),\n             count):"))
    with pytest.raises(tilecc.CompileError, match=r":6:.*'count' needs an annotation"):
        module.make(1)


def test_a_statement_outside_any_function_is_refused():
    with pytest.raises(tilecc.CompileError, match=r"test_sources.py:\d+.*T.alloc_shared can only be used inside"):
        T.alloc_shared((4,), T.float32)


def test_staging_imports_neither_torch_nor_numpy(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(KERNEL + "import sys\nmake(1)\nprint(sorted({'torch', 'numpy'} & set(sys.modules)))\n")
    assert subprocess.check_output([sys.executable, script], text=True) == "[]\n"
