"""Holds a launch to the reference evaluator, which says whether a kernel is right even if its program checks nothing.

Integers must be equal. A float may differ by a fraction of its own size, for its last rounding, plus a fraction of the
tensor's typical size, for sums added in another order. Where the evaluator has NaN, which is also what it reads from
memory that was never written, anything will do.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

import tilecc
from tilecc import reference
from tilecc.kernel import Kernel

_WORK_LIMIT = 30_000_000
_SECONDS = 3
_MOST_BYTES = 1 << 30
_OF_OWN_SIZE = {8: 1e-9, 4: 1e-3, 2: 1.6e-2, 1: 0.26}  # by a float's bytes
_OF_TYPICAL_SIZE = 3e-2
_FORGIVEN_SHARE = 1e-3  # of elements: a value on a rounding boundary may fall either way


class Launch:
    """The arguments of a launch as they were before it, on the host."""

    def __init__(self, kernel: Kernel, arguments: Sequence[Any]) -> None:
        self.kernel, self.arguments = kernel, arguments
        storages = {
            item.untyped_storage().data_ptr(): item.untyped_storage() for item in arguments if torch.is_tensor(item)
        }
        self.is_too_large = sum(storage.nbytes() for storage in storages.values()) > _MOST_BYTES
        if not self.is_too_large:
            copies = {
                address: storage.cpu() if storage.is_cuda else storage.clone() for address, storage in storages.items()
            }
            self.before = [_on(copies, item) if torch.is_tensor(item) else item for item in arguments]

    def verdict(self, result: Any) -> str:
        """Starts with "agrees", "differs" or "unknown"."""
        if self.is_too_large:
            return "unknown: the tensors are too large"
        got, wanted = list(self.arguments), list(self.before)
        outputs = result if isinstance(result, list) else [] if result is None else [result]
        for index, output in sorted(zip(self.kernel.out_idx, outputs, strict=True), key=lambda pair: pair[0]):
            got.insert(index, output)
            wanted.insert(index, torch.empty_strided(output.shape, output.stride(), dtype=output.dtype, device="cpu"))
            wanted[index].untyped_storage().fill_(0)
        try:
            masks = reference.evaluate_sample(self.kernel.prim_func, *wanted, work_limit=_WORK_LIMIT, seconds=_SECONDS)
        except TimeoutError:
            return "unknown: its blocks depend on one another, and are too many to evaluate"
        except (tilecc.CompileError, tilecc.KernelError) as error:
            return f"unknown: {error.message}"
        compared = 0
        for parameter, ours, theirs, mask in zip(self.kernel.params, got, wanted, masks, strict=True):
            if mask is not None and parameter.is_written:
                places = torch.from_numpy(mask.copy())
                compared += int(places.sum())
                if complaint := _difference(_chosen(ours, places), _chosen(theirs, places), ours.element_size()):
                    return f"differs: {parameter.name} {complaint}"
        return f"agrees in {compared} elements" if compared else "unknown: the sample wrote nothing"


def _on(storages: dict[int, Any], tensor: Any) -> Any:
    storage = storages[tensor.untyped_storage().data_ptr()]
    return torch.empty(0, dtype=tensor.dtype, device="cpu").set_(
        storage, tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def _chosen(tensor: Any, places: Any) -> Any:
    bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
    chosen = tensor.detach().view(bits)[places.to(tensor.device)].cpu()
    return (
        chosen.view(tensor.dtype).double()
        if tensor.is_floating_point() and "float4" not in str(tensor.dtype)
        else chosen
    )


def _difference(ours: Any, theirs: Any, size: int) -> str:
    wrong = ours != theirs
    if ours.is_floating_point() and len(ours):
        sizes = theirs[theirs.isfinite() & (theirs != 0)].abs()
        typical = float(sizes.median()) if len(sizes) else 0.0
        wrong = ~ours.isclose(theirs, _OF_OWN_SIZE[size], _OF_TYPICAL_SIZE * typical) & ~theirs.isnan()
    count = int(wrong.sum())
    if count <= _FORGIVEN_SHARE * len(ours):
        return ""
    first = int(wrong.int().argmax())
    return f"in {count} of {len(ours)} elements, such as {ours[first].item()} for {theirs[first].item()}"
