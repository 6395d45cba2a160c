"""TileLang's process-wide settings and the keys of its pass options."""

from __future__ import annotations

import enum
import logging
import os
from typing import Any

# The release of TileLang whose language tilecc follows.
__version__ = "0.1.13+tilecc"

_REGULAR_KEYS = """
    TL_AST_PRINT_ENABLE TL_CONFIG_INDEX_BITWIDTH TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS TL_DEVICE_COMPILE_FLAGS
    TL_DISABLE_BUFFER_INIT_CHECK TL_DISABLE_DATA_RACE_CHECK TL_DISABLE_DYNAMIC_TAIL_SPLIT TL_DISABLE_FAST_MATH
    TL_DISABLE_LOOP_UNSWITCHING TL_DISABLE_OUT_OF_BOUND_WARNING TL_DISABLE_PRELOWER_SEMANTIC_CHECK
    TL_DISABLE_SHARED_MEMORY_REUSE TL_DISABLE_SHUFFLE_ELECT TL_DISABLE_THREAD_STORAGE_SYNC TL_DISABLE_TMA_LOWER
    TL_DISABLE_VECTORIZE_256 TL_DISABLE_WARP_SPECIALIZED TL_DISABLE_WGMMA TL_DYNAMIC_ALIGNMENT TL_EMIT_LINE_DIRECTIVES
    TL_ENABLE_AGGRESSIVE_SHARED_MEMORY_MERGE TL_ENABLE_ASYNC_COPY TL_ENABLE_DUMP_IR TL_ENABLE_FAST_MATH
    TL_ENABLE_AUTO_SCHEDULE TL_ENABLE_AUTO_WARP_SPECIALIZATION TL_ENABLE_FP32X2_REDUCTION
    TL_ENABLE_LOWER_LDGSTG TL_ENABLE_LOWER_LDGSTG_PREDICATED TL_ENABLE_PTXAS_VERBOSE_OUTPUT
    TL_ENABLE_REDUCER_PLAN_VERBOSE TL_ENABLE_VECTORIZE_PLANNER_VERBOSE TL_FORCE_LET_INLINE
    TL_IF_STMT_BINDING_INLINE_REPLAYABLE_BINDS TL_LAYOUT_COST_MODEL TL_LAYOUT_VISUALIZATION_ENABLE
    TL_LAYOUT_VISUALIZATION_FORMATS TL_LOOP_UNSWITCHING_ALLOW_NON_TRIVIAL_ELSE TL_PASS_PROFILE
    TL_PASS_PROFILE_THRESHOLD_MS TL_PTXAS_REGISTER_USAGE_LEVEL TL_REDUCER_FORCE_BASELINE
    TL_STORAGE_REWRITE_DETECT_INPLACE TIR_ADD_LOWER_PASS TIR_DISABLE_STORAGE_REWRITE TIR_DISABLE_VECTORIZE
    TIR_ENABLE_DEBUG TIR_MERGE_STATIC_SMEM TIR_NOALIAS TIR_USE_ASYNC_COPY CUDA_KERNELS_OUTPUT_DIR
"""
_IRREGULAR_KEYS = {
    "TL_SIMPLIFY": "tl.Simplify",
    "TL_SIMPLIFY_TRANSITIVELY_PROVE_INEQUALITIES": "transitively_prove_inequalities",
    "TL_SIMPLIFY_CONVERT_BOOLEAN_TO_AND_OF_ORS": "convert_boolean_to_and_of_ors",
    "TL_SIMPLIFY_APPLY_CONSTRAINTS_TO_BOOLEAN_BRANCHES": "apply_constraints_to_boolean_branches",
    "TL_SIMPLIFY_PROPAGATE_KNOWNS_TO_PROVE_CONDITIONAL": "propagate_knowns_to_prove_conditional",
    "TL_SIMPLIFY_PROPAGATE_KNOWNS_TO_SIMPLIFY_EXPRESSIONS": "propagate_knowns_to_simplify_expressions",
    "TL_SIMPLIFY_ENABLE_LET_INLINE": "enable_simplify_let_inline",
    "TL_DISABLE_SAFE_MEMORY_ACCESS": "tl.disable_safe_memory_legalize",
    "TL_DUMP_IR_DIR": "tl.dump_ir_path",
    "TIR_DISABLE_CSE": "tir.disable_cse_tir",
    "TIR_ENABLE_EQUIV_TERMS_IN_CSE": "tir.enable_equiv_terms_in_cse_tir",
    "TIR_SIMPLIFY": "tir.Simplify",
}

# A regular key's value is its own name: TL_DISABLE_WGMMA is "tl.disable_wgmma".
_KEYS = {name: name.lower().replace("_", ".", 1) for name in _REGULAR_KEYS.split()} | _IRREGULAR_KEYS
PassConfigKey: Any = enum.Enum("PassConfigKey", _KEYS, type=str, module=__name__)  # type: ignore[misc]


class Environment:
    """`tilelang.env`. Its cache stands for our disk cache of machine code."""

    def __init__(self) -> None:
        self._cache_size = ""
        self.CUDA_HOME = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or ""
        self.ROCM_HOME = ""
        self.TILELANG_CACHE_DIR = os.environ.get("TILELANG_CACHE_DIR", os.path.expanduser("~/.tilelang/cache"))

    def enable_cache(self) -> None:
        """Gives the disk cache back the size that it had."""
        if not self.is_cache_enabled():
            os.environ["TILECC_CACHE_MB"] = self._cache_size

    def disable_cache(self) -> None:
        """Neither machine code nor a tuner's findings are read from disk or kept there from now on."""
        if self.is_cache_enabled():
            self._cache_size = os.environ.get("TILECC_CACHE_MB", "")
        os.environ["TILECC_CACHE_MB"] = "0"

    def is_cache_enabled(self) -> bool:
        """Whether the disk cache is in use."""
        return os.environ.get("TILECC_CACHE_MB") != "0"


env = Environment()
enable_cache, disable_cache, is_cache_enabled = env.enable_cache, env.disable_cache, env.is_cache_enabled


def clear_cache() -> None:
    """Does nothing: the disk cache is keyed on the code itself, and limits its own size."""


def set_log_level(level: int | str) -> None:
    """Sets the level of the logger named "tilecc"."""
    logging.getLogger("tilecc").setLevel(level.upper() if isinstance(level, str) else level)


def simplify_prim_func(function: Any) -> Any:
    """The function itself: the builder has simplified it already."""
    return function
