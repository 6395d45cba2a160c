"""Launches a cubin through the CUDA driver, as tilelang_compile.py describes it, in PyTorch's context and stream."""

import ctypes
import functools

import torch

MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
MAP_BYTES, MAP_ALIGNMENT = 128, 128
INTEGERS = {"int32": ctypes.c_int32, "int64": ctypes.c_int64}


@functools.cache
def library():
    return ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    if status := getattr(library(), name)(*arguments):
        raise RuntimeError(f"{name} failed with CUDA error {status}")


def array(kind, values):
    return (kind * max(len(values), 1))(*values)


def tensor_map(recipe, address):
    room = ctypes.create_string_buffer(MAP_BYTES + MAP_ALIGNMENT)
    encoded = (ctypes.c_char * MAP_BYTES).from_buffer(room, -ctypes.addressof(room) % MAP_ALIGNMENT)
    wide = [array(ctypes.c_uint64, recipe[field]) for field in ("shape", "strides")]
    narrow = [array(ctypes.c_uint32, recipe[field]) for field in ("box", "steps")]
    rank = len(recipe["shape"])
    call("cuTensorMapEncodeTiled", encoded, recipe["dtype"], rank, address, *wide, *narrow, *recipe["modes"])
    return encoded


def argument(recipe, tensors):
    if recipe["kind"] in INTEGERS:
        return INTEGERS[recipe["kind"]](recipe["value"])
    address = ctypes.c_void_p(tensors[recipe["tensor"]].data_ptr())
    return tensor_map(recipe, address) if recipe["kind"] == "map" else address


class Launch:
    """One kernel with its arguments encoded."""

    def __init__(self, module, description, tensors):
        function, stream = ctypes.c_void_p(), ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        shared_bytes = description["shared_bytes"]
        call("cuModuleGetFunction", ctypes.byref(function), module, description["entry"].encode())
        call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
        self.values = [argument(recipe, tensors) for recipe in description["arguments"]]
        pointers = array(ctypes.c_void_p, [ctypes.addressof(value) for value in self.values])
        self.arguments = (function, *description["grid"], *description["block"], shared_bytes, stream, pointers, None)


def bind(cubin, descriptions, tensors):
    """A function that makes the launches on these tensors."""
    module = ctypes.c_void_p()
    call("cuModuleLoadData", ctypes.byref(module), cubin)
    launches = [Launch(module, description, tensors) for description in descriptions]

    def run():
        for launch in launches:
            call("cuLaunchKernel", *launch.arguments)

    return run
