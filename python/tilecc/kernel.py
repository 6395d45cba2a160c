"""A compiled kernel."""

from __future__ import annotations

import contextvars
import functools
import operator
import os
import re
import sys
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tilecc import _native, arrays

if TYPE_CHECKING:
    from tilecc.profiler import Profiler
    from tilecc.profiles import Profile
    from tilecc.tuning.settings import Trial

_TEXT, _JSON = range(2)
_FOLLOWS_ADDRESSES, _PRINTS = 1, 2
_PICKLED = ("name", "seed", "latency", "ref_latency", "config", "trials")

# torch.compile can hold a string as a constant, but not one of our objects.
CALLABLES: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

# The time at which a simulation is stopped, and the exception that it then raises. The tuner sets it.
DEADLINE: contextvars.ContextVar[tuple[float, Exception] | None] = contextvars.ContextVar("deadline", default=None)


def enrol(callee: Any) -> str:
    """Adds a kernel or a jit function to CALLABLES, and returns its key, which is never used again."""
    key = os.urandom(8).hex()
    CALLABLES[key] = callee
    return key


class Parameter(NamedTuple):
    """A scalar has an empty shape. A size that is known only at run time is given as its formula."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    is_written: bool
    is_row_major: bool

    def is_scalar(self) -> bool:
        """Whether it is no tensor."""
        return not self.shape

    def torch_dtype(self) -> Any:
        """That of the PyTorch tensor that holds it."""
        return getattr(sys.modules["torch"], arrays.stored_form(self.dtype, (2,), (1,))[0])


class Resources(NamedTuple):
    """What one `with T.Kernel` takes of a multiprocessor. `notes` has the assembler's remarks on lost performance."""

    entry: str
    threads: int
    shared_bytes: int
    registers: int
    local_bytes: int
    resident_blocks: int
    notes: str


@functools.cache
def _warn_if_a_gpu_is_idle() -> None:
    if _native.gpus():
        message = (
            "tilecc is simulating this kernel, slowly, as its arrays are on the host; move them to the GPU to run it"
        )
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__package__") == __package__:
            frame, level = frame.f_back, level + 1
        warnings.warn(message, RuntimeWarning, stacklevel=level)


def _library_for(value: Any, parameter: Parameter) -> arrays.Library | None:
    """None for a scalar, which may be given as an array without dimensions."""
    return arrays.library_of(value) if parameter.shape or getattr(value, "shape", ()) != () else None


def _scalar(value: Any, parameter: Parameter) -> int | float | None:
    if value is None or isinstance(value, float):
        return value
    if hasattr(value, "item") and getattr(value, "shape", None) == ():
        return _scalar(value.item(), parameter)
    if not hasattr(value, "__index__"):
        wanted = f"a {parameter.dtype} tensor" if parameter.shape else f"a scalar of type {parameter.dtype}"
        raise TypeError(f"it must be {wanted}, not a {type(value).__name__}")
    number = operator.index(value)
    if parameter.dtype == "uint64" and 1 << 63 <= number < 1 << 64:
        return number - (1 << 64)
    if -(1 << 63) <= number < 1 << 63:
        return number
    if "float" in parameter.dtype:
        return float(number)
    raise ValueError(f"{number} is too large for {parameter.dtype}")


def _advance_in_time(advance: Callable[[int, int], None], done: int, total: int) -> None:
    deadline = DEADLINE.get()
    if deadline and time.monotonic() > deadline[0]:
        raise deadline[1]
    advance(done, total)


def source_of(file: bytes) -> bytes:
    """The text of a file or a notebook cell; empty if it is gone."""
    import linecache

    return "".join(linecache.getlines(os.fsdecode(file))).encode(errors="replace")


def framed(page: str, title: str) -> str:
    """A web page for a notebook, in a frame so that neither's style reaches the other."""
    import html

    page = page.replace("<head>", "<head><base href='about:srcdoc'>", 1)
    style = "width: 100%; height: 720px; border: 0; resize: vertical"
    return f'<iframe sandbox title="{html.escape(title)}" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def write_whole(path: str | os.PathLike[str], text: str) -> None:
    """Writes the file completely or not at all."""
    draft = f"{os.fspath(path)}.{os.urandom(4).hex()}.part"
    try:
        with open(draft, "x", encoding="utf-8") as file:
            file.write(text)
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.unlink(draft)


def _from_text(text: str, name: str, out_idx: list[int], target: str, pass_configs: dict[str, str]) -> Kernel:
    from tilecc.reference import parse

    return Kernel(parse(text, f"<{name}>"), out_idx, target, pass_configs)


@_native.routes_first
class Kernel(_native.Routed):  # type: ignore[misc]
    """Calling it with GPU tensors launches it in the current stream; with host arrays, it runs in the simulator.

    It takes the function's parameters without those that `out_idx` lists, which it allocates and returns.
    """

    # Set by tilecc.autotune.
    latency: float | None = None
    ref_latency: float | None = None
    config: dict[str, Any] | None = None
    trials: list[Trial] | None = None

    # The simulator's schedule: 0 runs warps in order, and any other value picks a different one.
    seed = 0
    # For the simulator and torch.compile: any arrays that the kernel reaches through addresses, and not as arguments.
    reachable: Sequence[Any] = ()

    def __init__(
        self,
        function: Any,
        out_idx: int | Iterable[int] | None = None,
        target: str = "cuda",
        pass_configs: Mapping[Any, Any] | None = None,
    ) -> None:
        outputs = () if out_idx is None else (out_idx,) if isinstance(out_idx, int) else tuple(out_idx)
        self.prim_func = function
        self.pass_configs = dict(pass_configs or {})
        options = tuple((getattr(name, "value", name), str(value)) for name, value in self.pass_configs.items())
        self._launcher = _native.Launcher(function.handle, target, options, outputs)
        self.name, self.target = self._launcher.identity()
        self.params = [Parameter(*fields) for fields in self._launcher.parameters()]
        self.out_idx = [index % len(self.params) for index in outputs]
        self.inputs = [parameter for index, parameter in enumerate(self.params) if index not in self.out_idx]
        effects = self._launcher.side_effects()
        self.follows_addresses, self.prints = bool(effects & _FOLLOWS_ADDRESSES), bool(effects & _PRINTS)
        self._key = enrol(self)
        self._routes = (self._route(len(self.inputs), inputs=range(len(self.inputs))),)

    def __class_getitem__(cls, _: object) -> type[Kernel]:
        return cls

    def __deepcopy__(self, _: object) -> Kernel:
        """Copies of a model share its kernels."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled as its function's text, and compiled again when it is loaded."""
        options = {getattr(name, "value", name): str(value) for name, value in self.pass_configs.items()}
        state = {name: vars(self)[name] for name in _PICKLED if name in vars(self)}
        return _from_text, (str(self.prim_func), self.name, self.out_idx, self.target, options), state

    @functools.cached_property
    def _identity(self) -> str:
        """Equal for kernels that do the same, wherever their source lies."""
        import hashlib

        code = re.sub(r"(?m)^\s*\.(file|loc)\s.*\n", "", self.get_kernel_source())
        return hashlib.sha256(str((str(self.prim_func), code, self.out_idx, self.pass_configs)).encode()).hexdigest()

    def __repr__(self) -> str:
        return f"<tilecc kernel {self.name} for {self.target}>"

    # ---- Launching ----

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from tilecc import torch_compile

            reachable = self.reachable if self.follows_addresses else ()
            return torch_compile.trace_kernel(self._key, reachable, *arguments, **keywords)
        arguments = self._in_order(arguments, keywords)
        result = self._take_route(*arguments)
        if result is not NotImplemented:
            return result
        if arrays.are_for_torch(arguments):
            from tilecc import torch_ops

            return torch_ops.call(self, arguments)
        return self._launch(arguments)

    def profile(self, /, *arguments: Any, **keywords: Any) -> Profile:
        """Launches once, as a call does, and measures the time that each role of a block spends on each source line."""
        from tilecc.profiles import Profile

        arguments, profiles = self._in_order(arguments, keywords), list[Any]()
        if arrays.are_for_torch(arguments):
            from tilecc import torch_ops

            outputs = torch_ops.call(self, arguments, profiles)
        else:
            outputs = self._launch(arguments, profiles)
        if not profiles:
            raise TypeError(f"{self.name} can be profiled only on real tensors, and outside any tracer")
        return Profile(profiles[0], outputs)

    @property
    def torch_op(self) -> Any:
        """The kernel as a PyTorch custom operator, for `torch.library.register_autograd` and the like."""
        from tilecc import torch_ops

        return getattr(sys.modules["torch"].ops.tilecc, torch_ops.register(self, keeps_order=False).name).default

    def _run(self, *inputs: Any) -> Any:
        """Launches with no word to autograd or to a tracer, for a custom operator."""
        result = self._take_route(*inputs)
        return self._launch(inputs) if result is NotImplemented else result

    def _route(
        self,
        count: int,
        keywords: Iterable[str] = (),
        settings: Iterable[tuple[int, Any]] = (),
        sizes: Iterable[tuple[int, int, bool, int]] = (),
        inputs: Iterable[int | tuple[Any]] = (),
        guards: tuple[Any, ...] = (),
    ) -> tuple[Any, ...]:
        """How a call with `count` values launches this kernel from C. native/runtime_routes.c explains the parts."""
        parts = tuple(keywords), tuple(settings), tuple(sizes), tuple(inputs), guards
        return self._launcher, arrays.TORCH.allocate, count, *parts

    def _in_order(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        if not keywords and len(arguments) == len(self.inputs):
            return arguments
        if not keywords or len(arguments) > len(self.inputs):
            names = ", ".join(parameter.name for parameter in self.inputs)
            raise TypeError(
                f"{self.name}: it takes {len(self.inputs)} arguments ({names}), but {len(arguments)} were given"
            )
        rest = [parameter.name for parameter in self.inputs[len(arguments) :]]
        if sorted(rest) != sorted(keywords):
            raise TypeError(f"{self.name}: expected the keywords ({', '.join(rest)}), but got ({', '.join(keywords)})")
        return *arguments, *(keywords[name] for name in rest)

    def _named(self, error: Exception, parameter: Parameter) -> Exception:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        return kind(f"{self.name}: cannot take the argument {parameter.name}: {error}")

    def _launch(self, arguments: tuple[Any, ...], profiles: list[Any] | None = None) -> Any:
        """The general way, for arrays of any library. Given a list, it profiles the launch and adds the result."""
        arrays.refuse_jax_tracers(self.name, arguments)
        libraries = list(map(_library_for, arguments, self.inputs))
        home, device = self._home(arguments, libraries)
        stream = 0 if device == arrays.HOST else home.stream(device)
        keep: list[Any] = []
        described = []
        for value, library, parameter in zip(arguments, libraries, self.inputs, strict=True):
            try:
                described.append(library.describe(value, stream, keep) if library else _scalar(value, parameter))
            except (TypeError, ValueError, BufferError) as error:
                raise self._named(error, parameter) from None
        if device == arrays.HOST:
            from tilecc import sim

            _warn_if_a_gpu_is_idle()
            reachable = tuple(arrays.describe_on_host(array, keep) for array in self.reachable)
            with sim.progress_bar(self.name) as draw:
                advance = functools.partial(_advance_in_time, draw)
                return self._launcher.launch(
                    tuple(described), home.allocate, device, 0, advance, self.seed, reachable, profiles
                )
        return self._launch_on_gpu(tuple(described), home, device, stream, profiles)

    def _home(self, arguments: tuple[Any, ...], libraries: list[arrays.Library | None]) -> tuple[arrays.Library, int]:
        """The library and the device of the first array, which the outputs will share."""
        for value, library, parameter in zip(arguments, libraries, self.inputs, strict=True):
            if library:
                try:
                    return library, library.device(value)
                except ValueError as error:
                    raise self._named(error, parameter) from None
        torch = sys.modules.get("torch")
        if torch is None:
            return arrays.NUMPY, arrays.HOST
        return arrays.TORCH, torch.cuda.current_device() if torch.cuda.is_available() else arrays.HOST

    def _launch_on_gpu(
        self, described: tuple[Any, ...], home: arrays.Library, device: int, stream: int, profiles: list[Any] | None
    ) -> Any:
        if home is arrays.TORCH:
            torch = sys.modules["torch"]
            self._launcher.adopt(
                torch.Tensor, torch.nn.Parameter, getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
            )
        made: list[tuple[Any, int]] = []  # holds the temporaries until the kernel has ended, if that is waited for

        def allocate(*request: Any) -> tuple[Any, int]:
            made.append(home.allocate(*request))
            return made[-1]

        result = self._launcher.launch(described, allocate, device, stream, None, 0, (), profiles)
        if home.waits:
            _native.synchronize(device, stream)
        return result

    def shapes(self, *inputs: Any, **sizes: int) -> list[tuple[arrays.Sizes, arrays.Sizes] | None]:
        """By parameter, the shape and strides of each tensor that is an output or is given as None.

        Inputs are scalars or `arrays.Description`s, and keywords give run-time sizes.
        """
        found: list[tuple[arrays.Sizes, arrays.Sizes] | None] = self._launcher.shapes(inputs, sizes)
        return found

    def sizes(self, *inputs: Any) -> dict[str, int]:
        """The value of each `T.dynamic` size in a launch with these inputs, which it checks."""
        keep: list[Any] = []
        described = [
            library.describe(value, 0, keep)
            if (library := _library_for(value, parameter))
            else _scalar(value, parameter)
            for value, parameter in zip(inputs, self.inputs, strict=True)
        ]
        found: dict[str, int] = self._launcher.sizes(tuple(described))
        return found

    # ---- Looking at it ----

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The PTX."""
        return self.variants[0]

    kernel_source = property(get_kernel_source)

    @property
    def variants(self) -> tuple[str, ...]:
        """The PTX, then that of each variant made since, for other sizes or for other placements of the tensors."""
        found: tuple[str, ...] = self._launcher.variants()
        return found

    def precompile(
        self,
        sizes: Mapping[str, int] | None = None,
        alignments: Mapping[str, int] | None = None,
        overlapping: bool = False,
        empty: bool = False,
    ) -> Kernel:
        """Compiles and loads now the variants that later launches would, and returns the kernel.

        It covers every value of a run-time size that has no sample in `sizes`. `alignments` gives, for a tensor that
        will not start on a multiple of 16 bytes, the power of two that it will start on.
        """
        pairs = *(sizes or {}).items(), *(alignments or {}).items()
        self._launcher.precompile(pairs, len(sizes or {}), overlapping, empty)
        return self

    def get_cubin(self) -> bytes:
        """The machine code, from ptxas."""
        cubin: bytes = self._launcher.cubin()
        return cubin

    def explain(self, variant: int | None = None) -> str:
        """What the compiler chose, and why, for one of `variants` or for each."""
        report: str = self._launcher.explain(_TEXT) if variant is None else self._launcher.explain(_TEXT, variant)
        return report

    def explain_at(self, sizes: Mapping[str, int], memory_gb_per_s: float = 0) -> str:
        """Variant 0's report, with its time predicted at these run-time sizes and integer arguments."""
        report: str = self._launcher.explain_at(_TEXT, dict(sizes), memory_gb_per_s)
        return report

    def plan_at(self, sizes: Mapping[str, int], memory_gb_per_s: float = 0) -> dict[str, Any]:
        """The same as a dict."""
        import json

        report: dict[str, Any] = json.loads(self._launcher.explain_at(_JSON, dict(sizes), memory_gb_per_s))
        return report

    def explain_html(self, variant: int = 0) -> str:
        """The same for one variant as a self-contained web page, with the source and pictures."""
        page: str = self._launcher.page(source_of, variant)
        return page

    def _repr_html_(self) -> str:
        return framed(self.explain_html(), repr(self))

    @functools.cached_property
    def plan(self) -> dict[str, Any]:
        """The same for variant 0 as a dict."""
        return self.plan_of(0)

    def plan_of(self, variant: int) -> dict[str, Any]:
        """That of any variant."""
        import json

        report: dict[str, Any] = json.loads(self._launcher.explain(_JSON, variant))
        return report

    @functools.cached_property
    def resources(self) -> list[Resources]:
        """Registers, spills and occupancy, from the GPU or else from ptxas."""
        return [Resources(*fields) for fields in self._launcher.resources()]

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.c` file and its header, which launch the kernel with the CUDA driver alone."""
        self._launcher.export(path)

    def get_profiler(self, tensor_supply_type: Any = None) -> Profiler:
        """Checks and times it on inputs made up for it."""
        from tilecc.profiler import Profiler

        return Profiler(self, tensor_supply_type)

    # ---- TileLang's other names ----

    def get_tir(self) -> Any:
        """The function that was compiled."""
        return self.prim_func

    def show_source(self, which: str = "kernel") -> None:
        """Prints the PTX."""
        print(self.get_kernel_source())

    show_ptx = print_source_code = show_source

    def export_ptx(self, path: str | os.PathLike[str]) -> None:
        """Writes the PTX, whole or not at all."""
        write_whole(path, self.get_kernel_source())

    def get_tuner_result(self) -> dict[str, Any]:
        """What `tilecc.autotune` found."""
        if self.config is None:
            raise ValueError(f"{self.name} was not tuned")
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}
