"""Reads the tables recorded on a GPU, and builds PTX from the CUDA files beside this one."""

import csv
import functools
import pathlib
import subprocess
import tempfile

HERE = pathlib.Path(__file__).parent
TABLES = HERE / "tables"
LISTS = ("global_dim", "global_stride_bytes", "box_dim", "element_stride")
NAMES = ("dtype", "interleave", "swizzle", "oob_fill")


def integers(text):
    return [] if text == "-" else [int(x) for x in text.split(",")]


def rows(name):
    """Yields each row with its tensor-map fields, which are in the driver's order: innermost dimension first."""
    with open(TABLES / name) as table:
        for row in csv.DictReader(table, delimiter="\t"):
            yield row, {**{k: row[k] for k in NAMES}, **{k: integers(row[k]) for k in LISTS}}


@functools.cache
def ptx_of(name, arch):
    with tempfile.TemporaryDirectory() as folder:
        ptx = pathlib.Path(folder, "kernels.ptx")
        subprocess.run(["nvcc", "-ptx", f"-arch=compute_{arch}", "-o", ptx, HERE / name], check=True)
        return ptx.read_text()
