"""Users' names stay text in the page, in JSON, in PTX and in exported C."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
from pages import parse

import tilecc
import tilecc.language as T
from tilecc.staging.trace import current

NAMES = [
    "<script>document.title='injected'</script>",
    "'\"><img src=x onerror=injected()>",
    "</title></svg></style><!-- injected &amp;",
    '", "injected": "\\',
    "*/ injected(); /*",
    "x\n#error injected\n.injected trap;",
    "injected??/",
    "%s%n%d$ injected `{0}`",
    "größe_尺寸_\U0001f600\u202e",
    "int",
    "9lives",
    "WARP_SZ",
    "SIZE_MAX",
]
PLAIN = "harmless"


def named(name):
    """A function, a tensor, a size, two buffers and a message, all with that name. The C interface allows any."""

    size = T.dynamic(re.sub(r"[\s,]", "", name) + "_size")  # spaces and commas would make it several

    def main(A: T.Tensor((size,), T.float32)):
        builder = current("the test").builder
        made = [builder.parameter(name, T.Tensor((64,), T.float32))]
        with T.Kernel(1, threads=64):
            made = [*made, builder.bind(name, T.alloc_shared((64,), T.float32), None)]
            made = [*made, builder.bind(name, T.alloc_fragment((64,), T.float32), None)]
            T.copy(A[0], made[1])
            T.copy(made[1], made[2])
            T.copy(made[2], made[0])
            T.device_assert(A[0] >= 0, name)

    main.__name__ = name
    return tilecc.compile(T.prim_func(main), target="sm_80")


def skeleton(page):
    """The elements and their attributes' names, but for labels, which are left out where they do not fit."""
    return [(node.tag, sorted(node.attributes)) for node in page.walk() if node.tag not in ("text", "code")]


@pytest.mark.parametrize("name", NAMES)
def test_in_the_page(name, monkeypatch):
    monkeypatch.setenv("TILECC_PTXAS", "")
    kernel = named(name)
    page = parse(kernel.explain_html())
    assert skeleton(page) == skeleton(parse(named(PLAIN).explain_html()))
    assert page.all("title")[0].text == f"{name} for sm_80"
    assert page.section("threads").all("b")[0].text == name
    assert page.section("shared").shapes()[0][0] == f"{name}: bytes 0 to 256"
    (frame,) = parse(kernel._repr_html_()).walk()
    assert parse(frame["srcdoc"]).text == page.text


@pytest.mark.parametrize("name", NAMES)
def test_in_json(name):
    plan = named(name).plan
    assert plan.keys() == named(PLAIN).plan.keys()
    assert plan["name"] == name and [buffer["name"] for buffer in plan["buffers"]] == [name, name]


def instructions(kernel):
    ptx = re.sub(r"^// .*\n", "", kernel.get_kernel_source(), flags=re.M)
    return ptx.replace(re.search(r"\.entry (\w+)\(", ptx, re.A)[1], "entry")


@pytest.mark.parametrize("name", NAMES)
def test_in_ptx(name):
    kernel = named(name)
    assert instructions(kernel) == instructions(named(PLAIN)) and kernel.get_kernel_source().isascii()
    source, target = np.arange(64, dtype=np.float32), np.zeros(64, np.float32)
    kernel(source, target)
    np.testing.assert_array_equal(target, source)
    with pytest.raises(tilecc.KernelError, match=re.escape(name)):
        kernel(source - 1, target)


@pytest.mark.parametrize("name", NAMES)
def test_in_exported_c(name, tmp_path):
    named(name).export(tmp_path / "launch.c")
    (tmp_path / "user.c").write_text(
        '#include "launch.c"\nint (*const typed)(const float *, float *, int32_t, void *) = launch;\n'
    )
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    done = subprocess.run(["cc", *flags, tmp_path / "user.c"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_files_name_and_its_comments(tmp_path):
    path = os.fsencode(tmp_path) + b"/<b onclick='x'>\"\\\n\xff*.tile"
    with open(path, "w", encoding="utf-8") as file:
        file.write(
            "@T.prim_func\n"
            "def größe(A: T.Tensor((64,), T.float32), B: T.Tensor((64,), T.float32)):\n"
            "    with T.Kernel(1):\n"
            "        T.copy(A, B)  # </td></table><script>alert(1)</script>\n"
        )

    def output(*arguments):
        return subprocess.run(["tilecc", *arguments], check=True, capture_output=True).stdout.decode()

    page = parse(output("explain", path, "--html", "-"))
    assert not page.all("script") and not any("onclick" in node.attributes for node in page.walk())
    assert page.all("caption")[0].text.endswith("/<b onclick='x'>\"\\\n\ufffd*.tile")
    assert "# </td></table><script>alert(1)</script>" in page.text
    assert json.loads(output("explain", path, "--json"))["name"] == "größe"
    assert "B: float32" in output("run", path, "--check", "--device", "sim")
