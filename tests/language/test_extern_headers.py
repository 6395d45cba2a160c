"""The headers that the user's C++ includes, and the cache of what NVRTC makes of them."""

import os
import subprocess
import sys

import pytest
from snippets import build, same

import tilecc

# It has the shape of TileLang's library: its types are not ours, and its barrier is a class.
COMMON = """#pragma once
#include <cute/config.hpp>
#define TL_DEVICE __forceinline__ __device__
struct half_t { unsigned short bits; };
namespace tl { TL_DEVICE int release() { return CUTE_RELEASE; } }
"""
BARRIER = """#pragma once
#include "common.h"
struct Barrier { uint64_t word; TL_DEVICE int size() { return sizeof word; } };
"""


@pytest.fixture(autouse=True)
def no_library(monkeypatch):
    monkeypatch.delenv("TL_TEMPLATE_PATH", raising=False)
    monkeypatch.delenv("TL_CUTLASS_PATH", raising=False)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def folders(tmp_path):
    package = write(tmp_path / "tilelang/__init__.py", "raise ImportError").parent
    write(package / "src/tl_templates/cuda/common.h", COMMON)
    write(package / "src/tl_templates/cuda/barrier.h", BARRIER)
    write(package / "3rdparty/cutlass/include/cute/config.hpp", "#define CUTE_RELEASE 40\n")
    return {"TL_TEMPLATE_PATH": str(package / "src"), "TL_CUTLASS_PATH": str(package / "3rdparty/cutlass/include")}


def result(call, source="", flags=None):
    body = f"ready = T.alloc_barrier(1)\nOut[0] = {call}"
    func = build(body, "Out: T.Tensor((1,), T.int32)", "1, threads=1", f"T.import_source({source!r})")
    return tilecc.compile(func, out_idx=0, compile_flags=flags, target="sm_90a")()[0]


def test_standard_headers():
    source = """
        #include <cstdint>
        #include <stdio.h>
        #include <type_traits>
        __device__ int f() { return std::is_pointer_v<int *> + sizeof(std::conditional_t<false, char, std::uint32_t>); }
    """
    same(result("T.call_extern('int32', 'f')", source), 5)


def test_the_users_header_goes_before_a_standard_one_of_its_name(tmp_path):
    write(tmp_path / "math.h", "#define ANSWER 6\n")
    header = write(tmp_path / "f.h", '#include "math.h"\n__device__ int f() { return ANSWER; }\n')
    same(result("T.call_extern('int32', 'f')", flags=["-include", str(header)]), 6)


@pytest.mark.parametrize("by_flags", [False, True])
def test_a_header_that_includes_tilelangs_gets_its_types(folders, by_flags, monkeypatch, tmp_path):
    text = "#include <tl_templates/cuda/common.h>\ntemplate <class B> TL_DEVICE int f(B &b) { return b.size(); }\n"
    flags = ["-include", str(write(tmp_path / "helper.h", text))]
    for variable, folder in folders.items():
        flags.append(f"-I{folder}") if by_flags else monkeypatch.setenv(variable, folder)
    same(result("T.call_extern('int32', 'f', ready[0]) + T.call_extern('int32', 'tl::release')", flags=flags), 48)


def test_tilelangs_headers_are_used_only_where_our_names_are_not_enough(folders):
    flags = [f"-I{folder}" for folder in folders.values()]
    same(result("T.call_extern('int32', 'tl::release')", flags=flags), 40)
    same(result("T.call_extern('int32', 'f')", "TL_DEVICE int f() { return half_t(3.0f); }", flags), 3)


@pytest.mark.parametrize("source", ["", "#include <tl_templates/cuda/common.h>", "#include <cute/tensor.hpp>"])
def test_the_error_says_where_missing_headers_come_from(source):
    with pytest.raises(tilecc.CompileError, match="install TileLang, or give their folders in TL_TEMPLATE_PATH"):
        result("T.call_extern('int32', 'tl::release')", source)


def test_compat_finds_an_installed_tilelangs_headers_without_importing_it(folders, tmp_path):
    script = "import os, tilecc.compat; print(os.environ['TL_TEMPLATE_PATH'], os.environ['TL_CUTLASS_PATH'])"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == list(folders.values())


def test_the_cache_is_used_until_an_included_header_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("TILECC_CACHE_DIR", str(tmp_path / "cache"))
    write(tmp_path / "outer.h", '#if 1\n  # include "deeper/inner.h"\n#endif\n__device__ int f() { return N; }\n')
    files = []
    for number in (1, 2, 1):
        write(tmp_path / "deeper/inner.h", f"#define N {number}\n")
        same(result("T.call_extern('int32', 'f')", "#include <outer.h>", [f"-I{tmp_path}"]), number)
        files.append({path.stat().st_ino for path in tmp_path.glob("cache/code/*/*")})
    assert set() < files[0] < files[1] == files[2]


def test_a_header_that_a_macro_names_is_read_each_time(tmp_path):
    source = "#define HEADER <inner.h>\n#include HEADER\n__device__ int f() { return N; }"
    for number in (1, 2):
        write(tmp_path / "inner.h", f"#define N {number}\n")
        same(result("T.call_extern('int32', 'f')", source, [f"-I{tmp_path}"]), number)


@pytest.mark.parametrize(
    "source, words",
    [
        ("", "function g does not compile"),
        ("__noinline__ __device__ int g(int n) { return n < 2 ? n : g(n - 1) + g(n - 2); }", "g must inline whole"),
        ("__device__ int g(int n) { __shared__ volatile int s[2]; s[n % 2] = n; return s[1]; }", "g must inline whole"),
    ],
)
def test_an_error_names_the_call_that_causes_it(source, words):
    with pytest.raises(tilecc.CompileError, match=words):
        result("T.call_extern('int32', 'g', T.call_extern('int32', 'f'))", "__device__ int f() { return 1; }" + source)


@pytest.mark.parametrize("line", ['/* sizes */ #include "n.h"', '#/**/include "n.h"'])
def test_the_cache_follows_a_directive_after_a_comment(line, tmp_path):
    write(tmp_path / "outer.h", line + "\n__device__ int f() { return N; }\n")
    for number in (1, 2):
        write(tmp_path / "n.h", f"#define N {number}\n")
        same(result("T.call_extern('int32', 'f')", "#include <outer.h>", [f"-I{tmp_path}"]), number)


def test_the_cache_notices_a_header_that_is_only_asked_about(tmp_path):
    source = "#if __has_include(<tuned.h>)\n#define N 2\n#else\n#define N 1\n#endif\n__device__ int f() { return N; }"
    for number in (1, 2):
        same(result("T.call_extern('int32', 'f')", source, [f"-I{tmp_path}"]), number)
        write(tmp_path / "tuned.h", "\n")


def test_the_cache_tells_the_toolkits_headers_apart_by_name():
    source = "#ifdef CUDART_PI_F\n#define N 2\n#else\n#define N 1\n#endif\n__device__ int f() { return N; }"
    for number, header in ((1, "library_types.h"), (2, "math_constants.h")):
        same(result("T.call_extern('int32', 'f')", source, ["-include", header]), number)
