"""The architectures, the ways to name them, and what their PTX asks of a driver."""

import re

import pytest

import tilecc
import tilecc.language as T
from harness import product, same, small
from launch_kernels import add, gemm


@pytest.mark.parametrize(
    "target, instruction",
    [
        ("sm_87", "mma.sync"),
        ("sm_100f", "tcgen05.mma"),
        ("sm_103a", "tcgen05.mma"),
        ("sm_110a", "tcgen05.mma"),
        ("sm_120f", "cp.async.bulk.tensor"),
        ("sm_121a", "cp.async.bulk.tensor"),
    ],
)
def test_each_card_uses_its_own_instructions(target, instruction):
    kernel, a = tilecc.compile(gemm(), out_idx=2, target=target), small(128, 128, dtype="float16")
    assert f".target {target}\n" in kernel.get_kernel_source() and instruction in kernel.get_kernel_source()
    same(kernel(a, a), product(a, a))


@pytest.mark.parametrize(
    "target, instruction", [("sm_100a", "tcgen05"), ("sm_103a", "mma.sync"), ("sm_100f", "mma.sync")]
)
def test_integers_stay_out_of_tensor_memory_where_it_cannot_multiply_them(target, instruction):
    @T.prim_func
    def multiply(A: T.Tensor((128, 128), "int8"), C: T.Tensor((128, 128), "int32")):
        with T.Kernel(1):
            a, c = T.alloc_shared((128, 128), "int8"), T.alloc_fragment((128, 128), "int32")
            T.copy(A, a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    assert instruction in tilecc.compile(multiply, target=target).get_kernel_source()


def test_orin_has_the_shared_memory_of_an_a100():
    def stages(target):
        return tilecc.compile(gemm(K=1024, stages=4), target=target).explain().count("fewer stages")

    assert [stages("sm_86"), stages("sm_87")] == [1, 0]


def test_tma_on_sm_120_is_no_call_into_the_driver():
    kernel = tilecc.compile(gemm(), target="sm_120")
    assert ".shared::cta.global" in kernel.get_kernel_source() and b"__cuda_syscall" not in kernel.get_cubin()


@pytest.mark.parametrize(
    "spelling, target",
    [
        ("sm_90", "sm_90a"),
        ("sm_120", "sm_120"),
        ("sm_121", "sm_121a"),
        ("cuda -keys=cuda,gpu -arch=sm_103 -max_num_threads=1024", "sm_103a"),
        ({"code": ["sm_100a", "sm_103a"], "kind": "cuda", "arch": "sm_100f"}, "sm_100f"),
        ('{"kind": "cuda", "arch": "sm_89"}', "sm_89"),
        ("nvidia/nvidia-a100", "sm_80"),
        ("nvidia/nvidia-a10", "sm_86"),
    ],
    ids=str,
)
def test_spellings_of_a_target(spelling, target):
    assert tilecc.compile(add(), target=spelling).target == target


@pytest.mark.parametrize("spelling", ["hip", {"kind": "metal"}, "sm_75", "nvidia/tesla-p100", "{kind: cuda}"], ids=str)
def test_targets_that_are_refused(spelling):
    with pytest.raises(ValueError, match=r"there is no (target|architecture)|no JSON"):
        tilecc.compile(add(), target=spelling)


def test_tilelangs_variable_stands_for_a_missing_target(monkeypatch):
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", '{"kind": "cuda", "arch": "sm_87"}')
    assert [tilecc.compile(add(), target=given).target for given in (None, "sm_89")] == ["sm_87", "sm_89"]
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", "llvm")
    with pytest.raises(ValueError, match="TILELANG_DEFAULT_TARGET: there is no target 'llvm'"):
        tilecc.compile(add())


def narrowing(dtype):
    @T.prim_func
    def narrow(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), dtype)):
        with T.Kernel(1, threads=32):
            T.copy(X, Y)

    return narrow


@pytest.mark.parametrize(
    "function, target, version",
    [
        (gemm(), "sm_80", "7.8"),
        (gemm(), "sm_89", "7.8"),
        (gemm(), "sm_90a", "8.0"),
        (gemm(), "sm_100a", "8.6"),
        (narrowing("float8_e4m3fn"), "sm_89", "8.1"),
    ],
)
def test_ptx_declares_the_oldest_version_that_has_its_instructions(function, target, version):
    assert re.search(r"\.version (\S+)", tilecc.compile(function, target=target).get_kernel_source())[1] == version
