"""Times a compiler in a process that has not used it yet, and prints the figures as JSON.

python compile_times.py ptx KERNEL FILE    tilecc's milliseconds to PTX, which it writes to FILE
python compile_times.py cold COMPILER      milliseconds to machine code for each kernel
"""

import functools
import json
import pathlib
import resource
import sys
import time

from programs import ARCH, Program, compile_with_tilecc, load

GEMM = {"tile": (128, 256, 64), "stages": 3, "threads": 256}
ATTENTION = {"tile": (128, 128), "stages": 2, "threads": 256, "causal": False}
KERNELS = {
    "GEMM": Program(
        "examples/gemm.py", "gemm", {"M": 4096, "N": 4096, "K": 4096, "dtype": "bfloat16", "transpose_b": True, **GEMM}
    ),
    "attention": Program(
        "examples/attention.py",
        "attention",
        {"batch": 4, "heads": 16, "length": 8192, "width": 128, **ATTENTION},
        {"tl.enable_fast_math": True},
    ),
    "RMSNorm": Program("examples/rms_norm.py", "rms_norm", {"rows": 32768, "columns": 5120}),
}
# Compiled before the others, so that none of them pays for what a compiler does once in a process.
FIRST = Program("examples/rms_norm.py", "rms_norm", {"rows": 1, "columns": 1024, "dtype": "float32"})


def time_to_ptx(name, path):
    import tilecc
    import tilecc.language

    program = KERNELS[name]
    make = getattr(load(program.path), program.function)
    start = time.perf_counter()
    ptx = tilecc.compile(make(**program.keywords), target=ARCH, pass_configs=program.options).get_kernel_source()
    seconds = time.perf_counter() - start
    pathlib.Path(path).write_text(ptx)
    return 1e3 * seconds


def loaded_jobs(job, language):
    programs = (FIRST, *KERNELS.values())
    for program in programs:
        load(program.path, language)
    return [functools.partial(job, program) for program in programs]


def tilecc_jobs():
    import tilecc.language

    return loaded_jobs(lambda program: compile_with_tilecc(program).get_cubin(), tilecc.language)


def tilelang_jobs():
    import tilelang.language
    from tilelang import tvm
    from tilelang.cuda.backend import tilelang_callback_cuda_compile

    def job(program):
        """The steps of `tilelang.compile` that make the kernel's machine code."""
        with tvm.target.Target({"kind": "cuda", "arch": ARCH}) as target:
            function = program.stage(tilelang.language)
            with tvm.transform.PassContext(opt_level=3, config=program.options):
                source = tilelang.lower(function, target=target).kernel_source
                tilelang_callback_cuda_compile(source, target, program.options)

    tilelang.disable_cache()
    return loaded_jobs(job, tilelang.language)


def triton_jobs():
    import torch
    import triton_kernels

    def tensors(dtype, *shapes):
        return [torch.empty(shape, dtype=dtype, device="meta") for shape in shapes]

    launches = [
        triton_kernels.rms_norm(*tensors(torch.float32, (1, 1024), (1024,), (1, 1024)), threads=128),
        triton_kernels.gemm(*tensors(torch.bfloat16, *[(4096, 4096)] * 3), **GEMM),
        triton_kernels.attention(*tensors(torch.float16, *[(4, 16, 8192, 128)] * 4), **ATTENTION),
        triton_kernels.rms_norm(*tensors(torch.bfloat16, (32768, 5120), (5120,), (32768, 5120)), threads=256),
    ]
    return [launch.compile_without_gpu for launch in launches]


def processor_milliseconds(job):
    """Those of this process and of the programs that it runs."""

    def so_far():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    start = so_far()
    job()
    return 1e3 * (so_far() - start)


def cold_times(compiler):
    first, *jobs = {"tilecc": tilecc_jobs, "Triton": triton_jobs, "TileLang": tilelang_jobs}[compiler]()
    first()
    return dict(zip(KERNELS, map(processor_milliseconds, jobs), strict=True))


if __name__ == "__main__":
    print(json.dumps({"ptx": time_to_ptx, "cold": cold_times}[sys.argv[1]](*sys.argv[2:])))
