"""`tilecc.compile`, which needs none of the caches of `tilecc.jit`, and so does not load them."""

from __future__ import annotations

from typing import Any

from tilecc.kernel import Kernel
from tilecc.staging.function import PrimFunc
from tilecc.targets import architecture


def compile(
    func: PrimFunc,
    out_idx: int | list[int] | None = None,
    execution_backend: str | None = None,
    target: Any = None,
    target_host: Any = None,
    verbose: bool | None = None,
    pass_configs: dict[Any, Any] | None = None,
    compile_flags: list[str] | str | None = None,
) -> Kernel:
    """Compiles a `T.prim_func`. The kernel allocates and returns the parameters that `out_idx` lists.

    `execution_backend`, `target_host` and `verbose` choose among TileLang's host-side machinery, and are ignored.
    """
    if not isinstance(func, PrimFunc):
        raise TypeError(f"tilecc.compile takes a function decorated with T.prim_func, not {type(func).__name__}")
    if func.out_idx and out_idx is not None:
        raise ValueError(f"{func.name} returns the tensors that it makes with T.empty, so it takes no out_idx")
    options = {
        getattr(key, "value", key): value for key, value in {**func.pass_configs, **(pass_configs or {})}.items()
    }
    flags = [*func.compile_flags, *_words(compile_flags), *_words(options.pop("tl.device_compile_flags", None))]
    if flags:
        options["tl.device_compile_flags"] = " ".join(flags)
    return Kernel(func, out_idx=func.out_idx or out_idx, target=architecture(target), pass_configs=options)


def _words(flags: list[str] | str | None) -> list[str]:
    return [flags] if isinstance(flags, str) else list(flags or ())
