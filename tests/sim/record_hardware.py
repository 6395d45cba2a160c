"""Runs the instruction probes on a Hopper GPU, and writes the table that the tests hold the simulator to.

It needs only NumPy and the CUDA driver.
"""

import argparse
import ctypes
import multiprocessing
import pathlib
import sys

import probes

DATA_TYPES = {"UINT8": 0, "UINT16": 1, "INT32": 3, "FLOAT16": 6, "FLOAT32": 7, "BFLOAT16": 9, "TFLOAT32": 11}
SWIZZLES = {"NONE": 0, "32B": 1, "64B": 2, "128B": 3}


class Driver:
    def __init__(self):
        self.library = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        self.cuInit(0)
        self.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        self.cuCtxSetCurrent(context)

    def __getattr__(self, name):
        def call(*arguments):
            status = getattr(self.library, name)(*arguments)
            if status:
                raise RuntimeError(f"{name} returned {status}")

        return call

    def describe(self):
        name, version = ctypes.create_string_buffer(256), ctypes.c_int()
        self.cuDeviceGetName(name, len(name), 0)
        self.cuDriverGetVersion(ctypes.byref(version))
        return f"{name.value.decode()}, CUDA {version.value // 1000}.{version.value % 1000 // 10}"

    def upload(self, array):
        pointer = ctypes.c_uint64()
        self.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(array.size))
        self.cuMemcpyHtoD_v2(pointer, ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.size))
        return pointer

    def encode(self, fields, pointer, into):
        def array(kind, values):
            return (kind * 5)(*values)

        rank = len(fields["global_dim"])
        head = into, DATA_TYPES[fields["dtype"]], rank, pointer
        head += array(ctypes.c_uint64, fields["global_dim"]), array(ctypes.c_uint64, fields["global_stride_bytes"])
        tail = (
            array(ctypes.c_uint32, fields.get("element_stride", [1] * rank)),
            0,
            SWIZZLES[fields.get("swizzle", "NONE")],
            0,
            0,
        )
        if "box_dim" in fields:
            self.cuTensorMapEncodeTiled(*head, array(ctypes.c_uint32, fields["box_dim"]), *tail)
        else:
            corners = array(ctypes.c_int, fields["lower_corner"]), array(ctypes.c_int, fields["upper_corner"])
            self.cuTensorMapEncodeIm2col(
                *head, *corners, fields["channels_per_pixel"], fields["pixels_per_column"], *tail
            )

    def run(self, probe):
        module, function = ctypes.c_void_p(), ctypes.c_void_p()
        self.cuModuleLoadData(ctypes.byref(module), (probes.HEADER + probe.ptx()).encode())
        self.cuModuleGetFunction(ctypes.byref(function), module, b"probe")
        result, tensor_map = probes.aligned(probe.blank), probes.aligned(bytearray(128))
        source, output = self.upload(probes.aligned(probe.source)), self.upload(result)
        if probe.tensor_map:
            self.encode(
                probe.tensor_map, output if "store" in probe.name else source, ctypes.c_void_p(tensor_map.ctypes.data)
            )
        parameters = (ctypes.c_void_p * 3)(ctypes.addressof(source), ctypes.addressof(output), tensor_map.ctypes.data)
        self.cuLaunchKernel(
            function, probe.cluster, 1, 1, probe.threads, 1, 1, probes.SHARED_BYTES, None, parameters, None
        )
        self.cuMemcpyDtoH_v2(ctypes.c_void_p(result.ctypes.data), output, ctypes.c_size_t(result.size))
        self.cuModuleUnload(module)
        self.cuMemFree_v2(source)
        self.cuMemFree_v2(output)
        return result


def record_from(first):
    """The GPU's name, and the rows of the probes from `first` on, up to and including any that fails."""
    driver, rows = Driver(), []
    for probe in probes.all_probes()[first:]:
        try:
            rows.append(probes.to_row(probe.name, driver.run(probe)))
        except RuntimeError as error:
            rows.append(f"# {probe.name}: {error}\n")
            print(rows[-1], end="", file=sys.stderr)
            break
    return driver.describe(), rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "table", nargs="?", type=pathlib.Path, default=probes.TABLE, help="default: tests/sim/hardware_table.tsv"
    )
    table, count, rows = parser.parse_args().table, len(probes.all_probes()), []
    while len(rows) < count:
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # a fault spoils the driver for its whole process
            gpu, more = pool.apply(record_from, [len(rows)])
        rows += more
    table.write_text(
        f"# Recorded by record_hardware.py on {gpu}. Each row: a probe, and its output in zlib and base64.\n"
        + "".join(rows)
    )
    print(f"recorded {sum(not row.startswith('#') for row in rows)} of {count} probes in {table}")


if __name__ == "__main__":
    main()
