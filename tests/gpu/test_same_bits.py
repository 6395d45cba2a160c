"""The examples give the same bits on the GPU and in the simulator."""

import pathlib
import runpy

import pytest

import tilecc

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")
EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def sms_of_this_gpu(monkeypatch):
    monkeypatch.setenv("TILECC_SMS", str(torch.cuda.get_device_properties(0).multi_processor_count))


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]


def assert_same_bits(program, dtype, shapes, **options):
    torch.manual_seed(0)
    inputs = [torch.randn(shape).to(getattr(torch, dtype)) for shape in shapes]
    kernel = tilecc.compile(program, out_idx=-1, pass_configs=options)
    simulated, real = kernel(*inputs), kernel(*(each.cuda() for each in inputs)).cpu()
    assert simulated.float().abs().max() > 0 and torch.equal(simulated.view(torch.uint8), real.view(torch.uint8))
    return kernel


@pytest.mark.parametrize("wgmma", [True, False])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"])
def test_gemm(dtype, wgmma):
    program = example("gemm")(300, 520, 1024, dtype, "float32", tile=(128, 128, 64), stages=3, transpose_b=True)
    assert_same_bits(program, dtype, [(300, 1024), (520, 1024)], disable_wgmma=not wgmma)


@pytest.mark.parametrize("M", [128, 1000])
def test_gemm_that_is_split_along_k(M):
    program = example("gemm")(M, 256, 8192, "bfloat16", "float32", tile=(128, 128, 64), stages=4, transpose_b=True)
    kernel = assert_same_bits(program, "bfloat16", [(M, 8192), (256, 8192)])
    assert any("share out" in decision["text"] for decision in kernel.plan["decisions"])


@pytest.mark.parametrize("fast_math", [True, False])
@pytest.mark.parametrize("dtype, causal", [("float16", False), ("bfloat16", True)])
def test_attention(dtype, causal, fast_math):
    assert_same_bits(
        example("attention")(1, 2, 600, 64, causal, dtype), dtype, [(1, 2, 600, 64)] * 3, fast_math=fast_math
    )
