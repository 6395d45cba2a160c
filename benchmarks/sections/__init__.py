"""Every section, in the page's order."""

from sections import bandwidth, compiling, flash_attention, host, inference, other_projects, products, workloads

SECTIONS = [
    other_projects.SECTION,
    products.BF16,
    products.OTHER_SHAPES,
    products.FP8,
    flash_attention.SECTION,
    bandwidth.SECTION,
    workloads.SECTION,
    inference.SECTION,
    host.LAUNCH,
    host.IMPORT,
    compiling.PTX,
    compiling.MEMORY,
    compiling.COLD,
]
