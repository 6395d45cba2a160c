"""Runs one random program: the compiled kernel, in the simulator or on a GPU, against the reference evaluator."""

import dataclasses
import math
import os
import re

import ml_dtypes
import numpy as np

import tilecc
from tilecc import reference

GPU_TARGETS = ("sm_90a", "sm_80")  # what a Hopper card can run
ON_GPU = os.environ.get("ACCEPT_GPU") == "1"
MARGIN = 64  # elements on either side of each tensor, which nothing may write


@dataclasses.dataclass
class Verdict:
    """`kind` is empty for a program that passed. Failures of one kind are taken to be one bug while shrinking."""

    kind: str = ""
    message: str = ""
    paths: frozenset = frozenset()


def small_integers(rng, count):
    return rng.integers(-3, 4, count, np.int8)


def storage_for(tensor, rng, draw=small_integers):
    name = tensor.dtype.replace("tfloat32", "float32")
    count = math.prod(tensor.shape[:-1]) * (tensor.shape[-1] + tensor.gap) + 2 * MARGIN
    values = draw(rng, count).astype(np.float32).astype(getattr(ml_dtypes, name, name))
    room = np.empty(values.nbytes + 64, np.uint8)
    aligned = room[-room.ctypes.data % 64 :][: values.nbytes].view(values.dtype)
    aligned[:] = values
    return aligned


def view_of(storage, tensor):
    """Works on NumPy arrays and on PyTorch tensors."""
    padded = (*tensor.shape[:-1], tensor.shape[-1] + tensor.gap)
    start = MARGIN + tensor.offset
    return storage[start : start + math.prod(padded)].reshape(padded)[..., : tensor.shape[-1]]


def launch_on_gpu(kernel, storages, tensors):
    import torch

    hosts = [torch.from_numpy(storage.view(np.uint8)) for storage in storages]
    devices = [host.cuda() for host in hosts]
    typed = [device.view(getattr(torch, storage.dtype.name)) for device, storage in zip(devices, storages, strict=True)]
    kernel(*map(view_of, typed, tensors))
    for host, device in zip(hosts, devices, strict=True):
        host.copy_(device)


def first_difference(tensor, got, want):
    got, want = got.astype(np.float64), want.astype(np.float64)
    if np.array_equal(got, want):
        return None
    got, want = view_of(got, tensor), view_of(want, tensor)
    wrong = np.argwhere(got != want)
    if not len(wrong):
        return f"memory around {tensor.name} was written"
    place = tuple(map(int, wrong[0]))
    return (
        f"{len(wrong)} of {got.size} elements are wrong: {tensor.name}{list(place)} is {got[place]}, not {want[place]}"
    )


def paths_in(plan):
    """The lowering paths that a plan took, without the names and numbers that make each use of one different."""
    paths = {f"copy: {copy['kind']}" for copy in plan["copies"]}
    for traffic in (traffic for copy in plan["copies"] for traffic in copy["traffic"]):
        paths.add(
            "instruction: " + re.sub(r"\.(nc|sync|aligned|m8n8|mbarrier\S*|bulk_group)\b", "", traffic["instruction"])
        )
    for decision in plan["decisions"]:
        text = re.split(r": |, \d+ x ", re.sub(r"`[^`]*` ?", "", decision["text"]))[0]
        paths.add(f"{decision['topic']}: " + re.sub(r"(?<![a-z\d])\d+|(?<=m64n)\d+|(?<=m128n)\d+", "N", text))
    return paths


# Every long run must take a path that starts with each of these.
EXPECTED_PATHS = [
    *(f"copy: {kind}" for kind in ("loop", "cp.async", "bulk", "tiled", "im2col")),
    *(f"instruction: {name}" for name in ("ldmatrix", "stmatrix", "cp.async.ca", "cp.async.cg", "cp.reduce", "red")),
    *(f"gemm: {how}" for how in ("wgmma", "mma.sync", "scalar")),
    *(f"reduction: in registers, then N {tier}" for tier in ("shuffles", "parts through shared memory")),
    *(f"scan: in shared memory, a {worker}" for worker in ("thread", "warp")),
    *(f"schedule: {how}" for how in ("N stages in one role", "a producer warp ", "a producer warpgroup")),
    *(
        f"schedule: {how}"
        for how in ("this MMA stays", "this MMA is issued", "has two copies", "stream-K", "ping-pong between")
    ),
    *(f"schedule: {how}" for how in ("blocks persist, each taking the next", "what this reads of")),
    *(f"schedule: {how}" for how in ("the producer waits here", "this serial loop", "this barrier gives way")),
    "copy: whole tiles leave by TMA",
    *(f"schedule: {how}" for how in ("blocks persist", "two blocks share", "blocks run in panels", "pipelines have")),
    "conversion",
    "epilogue",
]


BLACKWELL_PATHS = [
    "gemm: tcgen05.mma m64",
    "gemm: tcgen05.mma m128",
    "instruction: tcgen05.ld",
    "instruction: tcgen05.st",
]


def missed(paths, targets):
    wanted = EXPECTED_PATHS * ("sm_90a" in targets) + BLACKWELL_PATHS * ("sm_100a" in targets)
    return [expected for expected in wanted if not any(path.startswith(expected) for path in paths)]


def kind_of(stage, error):
    """The message without the names and numbers that shrinking will change."""
    words = re.sub(r"'[^']*'|\[[^\]]*\]|\S*\d\S*", "", str(error).splitlines()[0]).split()
    return f"{stage}: {' '.join(words[:12])}"


def storages_for(case):
    return [storage_for(tensor, np.random.default_rng(number)) for number, tensor in enumerate(case.tensors)]


def evaluated(function, case):
    storages = storages_for(case)
    reference.evaluate(function, *map(view_of, storages, case.tensors))
    return storages


def run_case(case, seed=0, assembles=False):
    stage = "parse"
    try:
        function = reference.parse(case.text, "random.tile")
        stage = "evaluate"
        want, got = evaluated(function, case), storages_for(case)
        stage = "compile"
        kernel = tilecc.compile(function, target=case.target, pass_configs=dict.fromkeys(case.options, True))
        paths = frozenset(paths_in(kernel.plan))
        stage = "assemble"
        if assembles and kernel.resources[0].notes:
            raise RuntimeError(kernel.resources[0].notes)
        stage, kernel.seed = "run", seed
        if ON_GPU and case.target in GPU_TARGETS:
            launch_on_gpu(kernel, got, case.tensors)
        else:
            kernel(*map(view_of, got, case.tensors))
    except Exception as error:
        return Verdict(kind_of(stage, error), str(error))
    problem = next(filter(None, map(first_difference, case.tensors, got, want)), None)
    return Verdict("wrong result" if problem else "", problem or "", paths)
