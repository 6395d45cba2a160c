"""One piece of work on the GPU: each contender's candidates are checked, the fastest is picked, and the picks race."""

import dataclasses
import importlib.metadata
from collections.abc import Callable

import torch
from race import ROUNDS, fastest, race
from section import OURS, Skipped

PER_SECOND = {"TFLOP/s": 1e12, "GB/s": 1e9}


def normal(*shape, dtype=torch.bfloat16):
    """On the device that the caller has made the default."""
    tensor = torch.empty(shape, dtype=dtype)
    return tensor if tensor.is_meta else tensor.copy_(torch.randn(shape))


def describe(error):
    lines = str(error).strip().splitlines() or [""]
    return lines[0][:300] if isinstance(error, Skipped) else f"{type(error).__name__}: {lines[0][:300]}"


def gpu_is_usable():
    """A kernel that faults takes the CUDA context with it."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


@dataclasses.dataclass
class Contest:
    """`tensors()` makes the arguments, and `reference(*tensors)` lists the outputs: the last arguments.

    `amount` is the operations or bytes that `unit` counts; without it, the figures are microseconds.
    """

    work: str
    tensors: Callable
    reference: Callable
    contenders: dict
    amount: float | None = None
    unit: str = "µs"
    tolerance: float = 1e-2
    rounds: int = ROUNDS
    seconds_allowed: float = 45

    @property
    def entrants(self):
        return [entrant for candidates in self.contenders.values() for entrant in candidates]

    def make_tensors(self, device):
        with torch.device(device):
            return self.tensors()

    def check(self, run, tensors, wanted):
        """Runs once on poisoned outputs. `run` may instead return an output of its own."""
        outputs = tensors[-len(wanted) :]
        for output in outputs:
            output.view(torch.uint8).fill_(0xFF)  # NaN in every float format
        returned = run()
        for output, want in zip([returned] if torch.is_tensor(returned) else outputs, wanted, strict=True):
            got, want = output.float().flatten(), want.float().flatten()
            error = float((got - want).norm() / want.norm())
            if not error <= self.tolerance:
                raise AssertionError(f"wrong result, with a relative error of {error:.3g}")

    def qualify(self, name, tensors, wanted, notes):
        """{function to time: its label} for each of a contender's candidates that is right."""
        passed = {}
        for entrant in self.contenders[name]:
            try:
                run, own = entrant.bind(*tensors), getattr(entrant, "reference", None)
                self.check(run, tensors, own(*tensors) if own else wanted)
                passed[run] = entrant.label
            except Skipped as reason:
                notes.append(f"{name} was skipped: {reason}")
            except Exception as error:
                notes.append(f"{name}{f' ({entrant.label})' if entrant.label else ''} failed: {describe(error)}")
                if tensors[0].is_cuda and not gpu_is_usable():
                    raise RuntimeError(notes[-1]) from error
        return passed

    def figure(self, milliseconds):
        return self.amount / PER_SECOND[self.unit] / milliseconds * 1e3 if self.amount else milliseconds * 1e3

    def measure(self):
        torch.manual_seed(0)
        tensors = self.make_tensors("cuda")
        wanted = self.reference(*tensors)
        picks, chosen, notes = {}, {}, []
        for name in self.contenders:
            if passed := self.qualify(name, tensors, wanted, notes):
                picks[name] = fastest(list(passed))
                chosen[name] = passed[picks[name]]
        times = race(picks, self.rounds)
        return {
            "work": self.work,
            "unit": self.unit,
            "figures": {name: self.figure(times[name]) for name in sorted(times, key=lambda name: name != OURS)},
            "chosen": {name: label for name, label in chosen.items() if label},
            "notes": list(dict.fromkeys(notes)),
            "versions": {"TileLang": importlib.metadata.version("tilelang")} if "TileLang" in picks else {},
        }
