"""Describes the machine and the software that figures come from."""

import importlib.metadata
import importlib.util
import os
import pathlib
import platform
import re

import torch
from fresh import output_of
from programs import ROOT
from section import OURS, Skipped

import tilecc


def processor():
    info = pathlib.Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    name = named[1] if named and named[1] != "unknown" else platform.machine()
    return f"{name}, {os.cpu_count()} cores"


def code():
    """The version, with the commit if this is a checkout."""
    try:
        return f"{tilecc.__version__} at {output_of('git', '-C', ROOT, 'describe', '--always', '--dirty').strip()}"
    except (OSError, RuntimeError):
        return tilecc.__version__


def host():
    """{"machine", "versions"}."""
    versions = {OURS: code(), "Python": platform.python_version(), "NumPy": importlib.metadata.version("numpy")}
    try:
        versions["ptxas"] = re.search(r"V([\d.]+)", output_of("ptxas", "--version"))[1]
    except OSError:
        pass
    return {"machine": processor(), "versions": versions}


def card():
    """The same for the GPU. It starts CUDA, after which the process cannot fork a worker."""
    if not torch.cuda.is_available():
        raise Skipped("PyTorch finds no GPU")
    if torch.cuda.get_device_capability() != (9, 0):
        raise Skipped(f"the kernels are tuned for Hopper, and the GPU is {torch.cuda.get_device_name()}")
    versions = {OURS: code(), "PyTorch": str(torch.__version__), "cuDNN": str(torch.backends.cudnn.version())}
    if importlib.util.find_spec("triton"):
        versions["Triton"] = importlib.metadata.version("triton")
    return {"machine": torch.cuda.get_device_name(), "versions": versions | {"ptxas": host()["versions"].get("ptxas")}}
