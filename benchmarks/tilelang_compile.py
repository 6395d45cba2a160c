"""Compiles programs with TileLang, and saves what it takes to launch them where TileLang is not installed.

    python tilelang_compile.py FOLDER < one program a line, as JSON

KEY.cubin is the machine code, and KEY.json lists its launches: entry, grid, block, shared bytes and arguments. An
argument is an integer, a tensor (by its place among the function's parameters) or the recipe for a tensor map.
"""

import json
import pathlib
import sys
import time

import tilelang
import tilelang.language
from programs import ARCH, Program
from tilelang import tvm
from tilelang.cuda.backend import tilelang_callback_cuda_compile
from tvm import tirx

LAUNCH_SIZES = [f"{level}Idx.{axis}" for level in ("block", "thread") for axis in "xyz"]
SHARED_BYTES = "tirx.use_dyn_shared_memory"

# Our examples then build with TileLang, unchanged.
sys.modules.update({"tilecc": tilelang, "tilecc.language": tilelang.language})
tilelang.disable_cache()


def compile_with_tilelang(program):
    """The prim_func, its lowered form and the machine code, by the steps of `tilelang.compile` that need no GPU."""
    target = tvm.target.Target({"kind": "cuda", "arch": ARCH})
    with target:
        function, options = program.stage(tilelang.language)
        options = {getattr(name, "value", name): value for name, value in options.items()}
        with tvm.transform.PassContext(opt_level=3, config=options):
            lowered = tilelang.lower(function, target=target)
            return function, lowered, bytes(tilelang_callback_cuda_compile(lowered.kernel_source, target, options))


class HostCode:
    """Reads the launches off TileLang's host function."""

    def __init__(self, function, lowered, sizes):
        self.sizes = sizes
        self.tensors = [function.buffer_map[parameter].data.name for parameter in function.params]
        self.entries = {name.name_hint: entry for name, entry in lowered.device_mod.functions.items()}
        self.maps = {}
        self.launches = []
        (host,) = lowered.host_mod.functions.values()
        tirx.stmt_functor.post_order_visit(host.body, self.visit)

    def visit(self, node):
        if not (isinstance(node, tirx.Call) and getattr(node.op, "name", "").endswith("tvm_call_packed")):
            return
        callee, *arguments = node.args
        if callee.value == "__tvm_tensormap_create_tiled":
            self.maps[arguments[0].name] = self.tensor_map(*arguments[1:])
        elif callee.value in self.entries:
            self.launches.append(self.launch(callee.value, arguments))

    def number(self, expression):
        def value(variable):
            return tirx.const(self.sizes[variable.name], variable.dtype)

        variables = {variable: value(variable) for variable in tirx.analysis.undefined_vars(expression)}
        return int(tvm.arith.Analyzer().simplify(tirx.stmt_functor.substitute(expression, variables)))

    def tensor_map(self, dtype, rank, address, *rest):
        numbers, rank = [self.number(each) for each in rest], self.number(rank)
        shape, strides, box, steps = (numbers[part * rank : (part + 1) * rank] for part in range(4))
        interleave, swizzle, promotion, fill = numbers[4 * rank :]
        return {
            "kind": "map",
            "tensor": self.tensors.index(address.name),
            "dtype": self.number(dtype),
            "shape": shape,
            "strides": strides[1:],
            "box": box,
            "steps": steps,
            "modes": [interleave, swizzle, promotion, fill],
        }

    def argument(self, value):
        if str(value.dtype) in ("int32", "int64"):
            return {"kind": str(value.dtype), "value": self.number(value)}
        return self.maps.get(value.name) or {"kind": "tensor", "tensor": self.tensors.index(value.name)}

    def launch(self, name, arguments):
        entry = self.entries[name]
        count, tags = len(entry.params), [str(tag) for tag in entry.attrs["tirx.kernel_launch_params"]]
        if unknown := set(tags) - {*LAUNCH_SIZES, SHARED_BYTES}:
            raise NotImplementedError(f"{name} is launched with {', '.join(unknown)}")
        settings = dict(zip(tags, map(self.number, arguments[count:]), strict=True))
        sizes = [settings.get(tag, 1) for tag in LAUNCH_SIZES]
        return {
            "entry": name,
            "grid": sizes[:3],
            "block": sizes[3:],
            "shared_bytes": settings.get(SHARED_BYTES, 0),
            "arguments": [self.argument(value) for value in arguments[:count]],
        }


def save(program, folder):
    function, lowered, cubin = compile_with_tilelang(program)
    launches = HostCode(function, lowered, program.sizes).launches
    if not launches:
        raise ValueError("its host code launches nothing")
    description = {"version": tilelang.__version__, "source": program.source_digest, "launches": launches}
    (folder / f"{program.key}.cubin").write_bytes(cubin)
    (folder / f"{program.key}.json").write_text(json.dumps(description))


def main():
    folder = pathlib.Path(sys.argv[1])
    for program in map(Program.from_json, sys.stdin):
        start = time.perf_counter()
        try:
            save(program, folder)
            print(f"TileLang compiled {program.key} in {time.perf_counter() - start:.0f} s", flush=True)
        except Exception as error:
            print(f"TileLang failed on {program.key}: {type(error).__name__}: {str(error)[-600:]}", flush=True)


if __name__ == "__main__":
    main()
