"""A kernel's first launch, kept so that it can be timed on the very arguments that its program gave it."""

import statistics
from collections.abc import Callable
from typing import Any

import torch

SAMPLES = 509  # of each output
MOST_REPEATS, ENOUGH_MICROSECONDS = 9, 15_000
HOST_CYCLES = 400_000  # the card idles this long first, so that the host's share of a launch is not timed


def tensors_among(values: Any) -> list[torch.Tensor]:
    values = values if isinstance(values, list | tuple) else [values]
    return [value for value in values if torch.is_tensor(value) and value.numel()]


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().contiguous().reshape(-1).view(torch.uint8)


def checksum(tensor: torch.Tensor) -> int:
    return sum(int(part.sum(dtype=torch.int64)) for part in bytes_of(tensor).split(1 << 24))


def sample(tensor: torch.Tensor) -> list[float]:
    flat = tensor.detach().reshape(-1)
    flat = flat[:: flat.numel() // SAMPLES + 1].contiguous()
    try:
        return flat.double().nan_to_num(0, 0, 0).tolist()
    except RuntimeError:  # a packed type has no conversion
        return flat.view(torch.uint8).tolist()


class Launch:
    """Makes the call at once. `facts` lets the other compiler's launch be found, and compared with this one."""

    def __init__(self, name: str, call: Callable[[], Any], arguments: tuple[Any, ...]) -> None:
        given = tensors_among(arguments)
        copies = [tensor.detach().clone() for tensor in given]
        self.call, self.arguments, self.result = call, arguments, call()
        self.changed = [
            (now, was) for now, was in zip(given, copies, strict=True) if not bytes_of(now).equal(bytes_of(was))
        ]
        outputs = tensors_among(self.result) + [tensor for tensor, _ in self.changed]
        self.facts = {
            "name": name,
            "shapes": [list(tensor.shape) for tensor in given],
            "inputs": [checksum(tensor) for tensor in given if not any(tensor is output for output in outputs)],
            "outputs": [sample(tensor) for tensor in outputs],
        }

    @torch.no_grad()
    def time_once(self, ballast: torch.Tensor) -> float:
        for tensor, was in self.changed:
            tensor.data.copy_(was)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(HOST_CYCLES)
        ballast.zero_()
        start.record()
        self.call()
        end.record()
        end.synchronize()
        return 1e3 * start.elapsed_time(end)

    def microseconds(self, ballast: torch.Tensor) -> float:
        """Writing `ballast` empties the L2 cache."""
        repeats = max(1, min(MOST_REPEATS, int(ENOUGH_MICROSECONDS / self.time_once(ballast))))
        return statistics.median(self.time_once(ballast) for _ in range(repeats))
