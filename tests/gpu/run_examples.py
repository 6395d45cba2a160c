"""Runs each example's own check with its kernels on the GPU: compute-sanitizer python tests/gpu/run_examples.py"""

import pathlib
import runpy

import torch

import tilecc

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"
compile_for_host = tilecc.compile


def compile_for_gpu(*arguments, **keywords):
    kernel = compile_for_host(*arguments, **keywords)

    def launch(*given):
        result = kernel(*(each if isinstance(each, int) else torch.from_numpy(each).cuda() for each in given))
        return result.cpu().numpy() if torch.is_tensor(result) else [each.cpu().numpy() for each in result]

    return launch


if __name__ == "__main__":
    tilecc.compile = compile_for_gpu
    for example in sorted(EXAMPLES.glob("*.py")):
        if "sm_100a" not in example.read_text():
            runpy.run_path(str(example), run_name="__main__")
