"""Profiles. The simulator's clock counts each warp's instructions, so what the probes should find is known."""

import json
import pathlib
import subprocess

import numpy as np
import pytest
from pages import parse

import tilecc
import tilecc.language as T
from harness import product, same, small
from launch_kernels import gemm, reverse_in_two_steps

GEMM = pathlib.Path(__file__).parents[2] / "examples" / "gemm.tile"


def source_of(line):
    return pathlib.Path(line.file).read_text().splitlines()[line.line - 1].strip()


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
def test_a_profile_has_the_results_of_a_call_and_lines_that_add_up(target):
    kernel = tilecc.compile(gemm(K=256, stages=4), out_idx=2, target=target)
    a, b = small(300, 256, dtype="float16"), small(256, 128, dtype="float16")
    profile = kernel.profile(a, b)
    same(profile.outputs, product(a, b))
    shares = {line.role: sum(each.share for each in profile.lines if each.role == line.role) for line in profile.lines}
    assert 0.9 < max(shares.values()) < 1.01
    (mma,) = [line for line in profile.lines if line.what.startswith("MMA")]
    assert (source_of(mma), mma.times) == (
        "T.gemm(a, b, c)",
        16 if target == "sm_80" else 4,
    )
    assert any(line.is_wait for line in profile.lines) and "%clock" not in "".join(kernel.variants)


def test_the_producer_and_the_consumers_are_told_apart():
    a = small(128, 128, dtype="float16")
    lines = tilecc.compile(gemm(), out_idx=2, target="sm_90a").profile(a, a).lines
    doing = {(line.role, line.what) for line in lines}
    assert {
        ("producer", "copy to `a`"),
        ("producer", "wait for `a_empty`"),
        ("consumers", "wait for `a_full`"),
    } <= doing
    assert ("producer", "MMA into `c`") not in doing and ("consumers", "copy to `a`") not in doing


@tilecc.jit
def uneven(X, rounds: T.int32):
    blocks = T.dynamic("blocks")
    X: T.Tensor((blocks, 512), T.float32)
    with T.Kernel(blocks, threads=64) as block:
        if X[block, 0] < 0:
            return
        T.sync_threads()
        for _ in T.serial(rounds):
            for i in T.Parallel(512):
                X[block, i] += 1
            T.sync_threads()
        for i in T.Parallel(512):
            X[block, i] *= 2


def test_time_goes_to_the_line_that_takes_it_in_blocks_from_all_over_the_grid():
    x = np.zeros((40, 512), np.float32)
    x[15] = -1
    profile = uneven.profile(x, 100)
    same(x[14:16, 0], [200, -1])
    work = [line for line in profile.lines if not line.is_wait]
    assert (source_of(work[0]), work[0].times) == ("for i in T.Parallel(512):", 75) and work[0].share > 0.3
    blocks = {block["number"]: block["cycles"] for block in profile.data["kernels"][0]["blocks"]}
    assert list(blocks) == [5, 15, 25, 35] and blocks[5] == blocks[35] > 10 * blocks[15] > 0


def test_a_trace_that_fills_up_says_so_and_harms_nothing():
    x = np.zeros((1, 512), np.float32)
    profile = uneven.profile(x, 40_000)
    same(x, 80_000)
    assert profile.data["kernels"][0]["is_truncated"] and "only the first 65000" in str(profile)


def test_each_kernel_of_a_function_is_measured_and_an_empty_grid_is_no_error():
    kernel, x = tilecc.compile(reverse_in_two_steps(), out_idx=1), np.arange(70, dtype="float32")
    profile = kernel.profile(X=x)
    same(profile.outputs, 2 * x[::-1])
    assert {(line.kernel, line.what) for line in profile.lines if line.what != "set-up" and not line.is_wait} == {
        ("reverse_kernel", "write `doubled`"),
        ("reverse_kernel_1", "write `Y`"),
    }
    empty = kernel.profile(x[:0])
    assert not empty.lines and "no block ran" in str(empty) and "No block ran" in empty.html()


def test_the_command_writes_a_page_and_a_trace(tmp_path):
    command = ["tilecc", "profile", GEMM, "--device", "sim", "--arch", "sm_90a", "--json"]
    command += ["--html", "page.html", "--trace", "trace.json"]
    (kernel,) = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)["kernels"]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    threads = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert sorted(set(threads.values())) == ["warp 0 (consumers)", "warp 4 (consumers)", "warp 8 (producer)"]
    for thread in threads:
        spans = [
            (round(1000 * e["ts"]), round(1000 * e["dur"])) for e in events if e["ph"] == "X" and e["tid"] == thread
        ]
        assert all(start + length == following for (start, length), (following, _) in zip(spans, spans[1:]))
    section = parse((tmp_path / "page.html").read_text()).section("profile")
    whole, iterations = section.all("svg")
    assert f"{round(kernel['block_cycles'])} instructions" in section.text and "T.gemm(a, b, c)" in section.text
    assert all(any("MMA into `c`" in tip for tip, _ in picture.shapes()) for picture in (whole, iterations))
