"""The time that tilecc's report predicts for a launch, to set beside the measured one."""

from typing import Any

H200_GB_PER_S = 4300  # what a copy reaches. The compiler's own figure for sm_90a is the H100's.


def forecast(kernel: Any, arguments: tuple[Any, ...], card: str) -> dict[str, Any]:
    """{"predicted_us", "depends_on_data"}, or nothing if the arguments are not the kernel's plain list of inputs."""
    try:
        given = zip(kernel.inputs, arguments, strict=True)
        integers = {parameter.name: value for parameter, value in given if isinstance(value, int)}
        plan = kernel.plan_at(kernel.sizes(*arguments) | integers, H200_GB_PER_S if "H200" in card else 0)
    except Exception:  # the duel goes on
        return {}
    return {
        "predicted_us": plan["predicted_us"],
        "depends_on_data": any(each["depends_on_data"] for each in plan["kernels"]),
    }
