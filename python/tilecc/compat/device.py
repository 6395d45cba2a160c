"""What TileLang's `contrib.nvcc`, `carver.arch.driver` and `utils` say about the GPU.

With no GPU, the answers describe a card of tilecc's default architecture, so that programs still stage.
"""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Mapping
from typing import Any

from tilecc.gpu import Gpu, gpus
from tilecc.staging.dtypes import dtype
from tilecc.targets import architecture, named_architecture

# By compute capability: a common card's multiprocessors, and the kilobytes of shared memory that a block can have.
_CARDS = {
    (8, 0): (108, 163),
    (8, 6): (84, 99),
    (8, 7): (16, 163),
    (8, 9): (128, 99),
    (9, 0): (132, 227),
    (10, 0): (148, 227),
    (10, 3): (148, 227),
    (11, 0): (20, 227),
    (12, 0): (170, 99),
    (12, 1): (48, 99),
}
_STATIC_SHARED_BYTES = 48 << 10
_UNITS = {"bytes": 1, "kb": 1 << 10, "mb": 1 << 20}


class Target(str):
    """An architecture's name, with the attributes that programs read from a TVM target."""

    def __new__(cls, target: Any = "cuda", host: Any = None) -> Target:
        """Takes any of the spellings of a target."""
        return super().__new__(cls, json.dumps(dict(target)) if isinstance(target, Mapping) else target)

    def __enter__(self) -> Target:
        """TVM needs a current target; tilecc does not."""
        return self

    def __exit__(self, *_: object) -> None:
        return

    @property
    def arch(self) -> str:
        """Such as "sm_90a"."""
        return architecture(self)

    @property
    def attrs(self) -> dict[str, str]:
        """Just the architecture."""
        return {"arch": self.arch}

    @property
    def kind(self) -> Any:
        """Something whose `name` is "cuda"."""
        return type("Kind", (), {"name": "cuda"})


def has_gpu() -> bool:
    """Whether the driver finds one."""
    return bool(gpus())


def capability(target: Any = None) -> tuple[int, int]:
    """That of the target if it names an architecture, else of the first GPU, else of the default architecture."""
    if not named_architecture(target) and gpus():
        return gpus()[0].capability
    return divmod(int(re.sub(r"\D", "", architecture(target))), 10)


def _card(device_id: int) -> Gpu:
    if gpus():
        return gpus()[device_id]
    multiprocessors, kilobytes = _CARDS.get(capability(), _CARDS[9, 0])
    return Gpu("tilecc simulator", capability(), architecture(), multiprocessors, kilobytes << 10, 0)


def determine_target(target: Any = "auto", return_object: bool = False) -> Target:
    """The target that "auto" stands for."""
    return Target(target if isinstance(target, str) and target != "auto" else named_architecture(target) or "cuda")


def get_target_compute_version(target: Any = None) -> str:
    """Such as "9.0"."""
    return "{}.{}".format(*capability(target))


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    """(9, 0) for "9.0"."""
    major, minor, *_ = compute_version.split(".")
    return int(major), int(minor)


def get_target_arch(compute_version: str | tuple[int, int]) -> str:
    """The architecture's number, such as "90a"."""
    major, minor = parse_compute_version(compute_version) if isinstance(compute_version, str) else compute_version
    return f"{major}{minor}{'a' if major >= 9 else ''}"


def have_tma(target: Any = None) -> bool:
    """Whether it has the tensor memory accelerator."""
    return capability(target) >= (9, 0)


def is_hopper(target: Any = None) -> bool:
    """Whether it is sm_90."""
    return capability(target) == (9, 0)


def have_fp8(compute_version: str) -> bool:
    """Whether its tensor cores take 8-bit floats."""
    return parse_compute_version(compute_version) >= (8, 9)


def get_num_sms(device_id: int = 0) -> int:
    """The number of multiprocessors."""
    return _card(device_id).multiprocessors


def get_device_name(device_id: int = 0) -> str:
    """The driver's name for the card."""
    return _card(device_id).name


def get_shared_memory_per_block(device_id: int = 0, format: str = "bytes") -> int:
    """What a block gets without asking for more."""
    return _STATIC_SHARED_BYTES // _UNITS[format]


def get_max_dynamic_shared_size_bytes(device_id: int = 0, format: str = "bytes") -> int:
    """The most that a block can ask for."""
    return _card(device_id).shared_bytes_per_block // _UNITS[format]


def get_current_device() -> Any:
    """PyTorch's current GPU, or "cpu"."""
    import torch

    return torch.cuda.current_device() if torch.cuda.is_available() else "cpu"


def get_available_cpu_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0))


def get_cplus_compiler() -> str | None:
    """The path of the host's C++ compiler, if it has one. tilecc itself never runs it."""
    return next(filter(None, map(shutil.which, (os.environ.get("CXX", "c++"), "g++", "clang++"))), None)


def determine_fp8_type(fp8_format: str = "e4m3") -> dtype:
    """NVIDIA's dtype for "e4m3" or "e5m2"."""
    if fp8_format not in ("e4m3", "e5m2"):
        raise ValueError(f"the format must be 'e4m3' or 'e5m2', not {fp8_format!r}")
    return dtype("float8_e4m3fn" if fp8_format == "e4m3" else "float8_e5m2")


def determine_torch_fp8_type(fp8_format: str = "e4m3") -> Any:
    """The same as a PyTorch dtype."""
    return determine_fp8_type(fp8_format).as_torch()


def map_torch_type(name: Any) -> Any:
    """The PyTorch dtype that stores one of the language's."""
    return dtype(name).as_torch()
