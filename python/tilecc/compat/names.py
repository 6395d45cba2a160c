"""TileLang's modules, and where tilecc keeps each of their names."""

from __future__ import annotations


def _at(module: str, names: str) -> dict[str, str]:
    """Names of the module `tilecc.module`. `theirs=ours` gives one that is spelled differently."""
    pairs = (name.partition("=") for name in names.split())
    return {theirs: f"tilecc{module and '.'}{module}:{ours or theirs}" for theirs, _, ours in pairs}


_LANGUAGE_PARTS = "allocate atomic builtin common customize dtypes eager kernel loop proxy symbolics"

# Those that are a module of ours.
SAME = {
    "tilelang.language": "tilecc.language",
    **{f"tilelang.language.{part}": "tilecc.language" for part in _LANGUAGE_PARTS.split()},
    "tilelang.cuda.language": "tilecc.language",
    "tilelang.layout": "tilecc.layout",
    "tilelang.testing": "tilecc.compat.testing",
    "tvm.testing": "tilecc.compat.testing",
    "tvm.tir": "tilecc.compat.tir",
    "tvm.tirx": "tilecc.compat.tir",
}

_MATH = _at("", "cdiv next_power_of_2")
_JIT = _at("compiling", "jit compile par_compile JITImpl=JitFunction") | _at("kernel", "JITKernel=Kernel")
_CACHE = _at("settings", "enable_cache disable_cache is_cache_enabled clear_cache")
_TENSOR = _at("profiler", "TensorSupplyType get_tensor_supply") | _at("compat.testing", "torch_assert_close")
_PROFILER = _at("profiler", "Profiler do_bench TensorSupplyType")
_TUNER = _at("autotuner", "autotune AutoTuner set_autotune_inputs")
_TARGET = _at("compat.device", "determine_target Target")
_FP8 = _at("compat.device", "determine_fp8_type determine_torch_fp8_type")
_DEVICE = _at("compat.device", "get_current_device get_available_cpu_count")
_PARAMETER = _at("kernel", "KernelParam=Parameter")
_OPTIONS = _at("settings", "PassConfigKey")
_LOWER = _at("compiling", "lower")
_INTRINSICS = _at("language", "make_mma_swizzle_layout") | _at(
    "compat.intrinsics", "TensorCoreIntrinEmitter get_swizzle_layout get_mma_micro_size mma_store_index_map"
)
_SIMPLIFY = _at("settings", "simplify_prim_func")
_DATA_TYPE = _at("language", "DataType=dtype")
_DRIVER = _at(
    "compat.device", "get_num_sms get_device_name get_shared_memory_per_block get_max_dynamic_shared_size_bytes"
)
_ADAPTER = _at("compat.adapter", "BaseKernelAdapter")
_QUANTIZE = _at(
    "compat.quantize",
    "_tir_packed_to_unsigned_convert=unsigned_field _tir_packed_to_unsigned_convert_with_zeros=field_less_zero_point "
    "_tir_packed_to_signed_convert=centred_field _tir_packed_int_to_int_convert=signed_field "
    "get_lop3_intrin_group interleave_weight",
)
_NVCC = "get_target_compute_version parse_compute_version get_target_arch have_tma have_fp8 is_hopper"


def _absent(names: str) -> dict[str, str]:
    """Names that programs import whether or not they use them. Only a use is refused."""
    return dict.fromkeys(names.split(), "")


_VISITORS = _absent("ir_transform post_order_visit substitute")
_CALLBACKS = _absent("register_cuda_postproc register_cuda_postproc_callback")

# The others, each with its names as "module:attribute", "module" for a whole one, or "" if it is absent.
MODULES: dict[str, dict[str, str]] = {
    "tilelang": {
        **_MATH,
        **_JIT,
        **_CACHE,
        **_TENSOR,
        **_OPTIONS,
        **_LOWER,
        **_DATA_TYPE,
        **_PARAMETER,
        **_at("profiler", "Profiler"),
        **_at("autotuner", "autotune"),
        **_at("layout", "Layout Fragment"),
        **_at("settings", "env set_log_level __version__"),
        "dtypes": "tilecc.language",
        "tvm": "tvm",
    },
    "tilelang.autotuner": _TUNER,
    "tilelang.autotuner.capture": _TUNER,
    "tilelang.autotuner.tuner": _TUNER,
    "tilelang.cache": _CACHE,
    "tilelang.carver": {},
    "tilelang.carver.arch": _absent("CUDA CDNA auto_infer_current_arch"),
    "tilelang.carver.roller": {},
    "tilelang.carver.roller.rasterization": _absent("NoRasterization"),
    "tilelang.carver.template": _absent("MatmulTemplate ConvTemplate FlashAttentionTemplate"),
    "tilelang.carver.arch.driver": _DRIVER,
    "tilelang.carver.arch.driver.cuda_driver": _DRIVER,
    "tilelang.contrib": {},
    "tilelang.contrib.cc": _at("compat.device", "get_cplus_compiler"),
    "tilelang.contrib.nvcc": _at("compat.device", _NVCC),
    "tilelang.cuda": {},
    "tilelang.cuda.intrinsics": _INTRINSICS,
    "tilelang.cuda.intrinsics.layout": _INTRINSICS,
    "tilelang.cuda.intrinsics.layout.mma_layout": _INTRINSICS,
    "tilelang.cuda.intrinsics.layout.utils": _INTRINSICS,
    "tilelang.cuda.intrinsics.sparse_layout": _at("sparse", "GROUP_CONFIG get_e_factor get_e_replicate_factor"),
    "tilelang.cuda.intrinsics.macro": {},
    "tilelang.cuda.intrinsics.macro.mma_macro_generator": _INTRINSICS,
    "tilelang.engine": _PARAMETER | _LOWER,
    "tilelang.engine.callback": _CALLBACKS,
    "tilelang.engine.lower": _LOWER,
    "tilelang.engine.param": _PARAMETER,
    "tilelang.env": _CACHE | _at("settings", "env"),
    "tilelang.intrinsics": _INTRINSICS,
    "tilelang.intrinsics.mma_layout": _INTRINSICS,
    "tilelang.intrinsics.mma_macro_generator": _INTRINSICS,
    "tilelang.intrinsics.utils": _INTRINSICS,
    "tilelang.jit": _JIT,
    "tilelang.jit.adapter": _ADAPTER,
    "tilelang.jit.adapter.base": _ADAPTER,
    "tilelang.jit.kernel": _JIT,
    "tilelang.language.fp8": _FP8,
    "tilelang.math": _MATH,
    "tilelang.profiler": _PROFILER,
    "tilelang.profiler.bench": _PROFILER | _at("compat.testing", "suppress_stdout_stderr"),
    "tilelang.primitives": {},
    "tilelang.primitives.gemm": {},
    "tilelang.primitives.gemm.base": _at("language", "GemmWarpPolicy"),
    "tilelang.quantize": _QUANTIZE | _absent("get_mxfp_intrin_group"),
    "tilelang.quantize.quantization": _QUANTIZE,
    "tilelang.tileop": {},
    "tilelang.tileop.base": _at("language", "GemmWarpPolicy"),
    "tilelang.transform": _OPTIONS | _SIMPLIFY,
    "tilelang.transform.simplify": _SIMPLIFY,
    "tilelang.transform.pass_config": _OPTIONS,
    "tilelang.utils": _TENSOR | _TARGET | _FP8,
    "tilelang.utils.device": _DEVICE,
    "tilelang.utils.target": _TARGET | _FP8,
    "tilelang.utils.tensor": _TENSOR | _at("compat.device", "map_torch_type"),
    "tilelang.version": _at("settings", "__version__"),
    "tvm": _DATA_TYPE | _at("errors", "TVMError=CompileError"),
    "tvm.error": _at("errors", "TVMError=CompileError InternalError=CompileError"),
    "tvm.ir": _at("language", "PrimExpr"),
    "tvm.tir.stmt_functor": _VISITORS,
    "tvm.tirx.stmt_functor": _VISITORS,
    "tvm.target": _TARGET,
}
