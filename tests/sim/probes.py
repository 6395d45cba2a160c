"""Small PTX kernels that each show what one instruction does. record_hardware.py runs them on a GPU, and
test_hardware_table.py runs them in the simulator and compares.

Every probe takes an input, an output and a tensor map. Its data come from a fixed sequence, so only outputs are stored.
"""

import base64
import dataclasses
import pathlib
import zlib

import numpy as np

TABLE = pathlib.Path(__file__).with_name("hardware_table.tsv")
HEADER = ".version 8.7\n.target sm_90a\n.address_size 64\n.extern .shared .align 1024 .b8 memory[];\n"
SHARED_BYTES = 40 * 1024


@dataclasses.dataclass
class Probe:
    name: str
    body: str
    threads: int
    source: np.ndarray
    blank: np.ndarray  # the output before the kernel runs
    tensor_map: dict | None = None  # over the source, or over the output if the name has "store" in it
    cluster: int = 1

    def ptx(self, entry="probe"):
        return f"""
.visible .entry {entry}(.param .u64 source, .param .u64 output, .param .align 64 .b8 map[128])
.reqntid {self.threads}, 1, 1
{f".explicitcluster .reqnctapercluster {self.cluster}, 1, 1" if self.cluster > 1 else ""}
{{
.reg .pred %p<8>, %first; .reg .b16 %h<16>; .reg .b32 %r<160>, %t, %shared, %bar, %rank;
.reg .b64 %d<32>, %in, %out, %map;
ld.param.u64 %in, [source]; ld.param.u64 %out, [output]; mov.u64 %map, map; cvta.param.u64 %map, %map;
mov.u32 %t, %tid.x; setp.eq.u32 %first, %t, 0; mov.u32 %rank, %cluster_ctarank;
mov.u32 %shared, memory; add.u32 %bar, %shared, {SHARED_BYTES - 8};
{self.body}
ret;
}}
"""


def noise(count, salt):
    """64-bit numbers that depend on nothing but the arguments."""
    x = (np.arange(1, count + 1, dtype=np.uint64) + np.uint64(zlib.crc32(salt.encode()))) * np.uint64(
        0x9E3779B97F4A7C15
    )
    x = (x ^ x >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return x ^ x >> np.uint64(32)


def as_bytes(array):
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def aligned(array):
    """A copy of the array's bytes, on the boundary that a GPU allocation has."""
    data = as_bytes(array)
    room = np.zeros(data.size + 256, np.uint8)
    copy = room[-room.ctypes.data % 256 :][: data.size]
    copy[:] = data
    return copy


def all_probes():
    import probes_copy
    import probes_matrix
    import probes_scalar

    return [*probes_scalar.probes(), *probes_matrix.probes(), *probes_copy.probes()]


def to_row(name, output):
    return f"{name}\t{base64.b64encode(zlib.compress(bytes(output), 9)).decode()}\n"


def read_table(path=TABLE):
    rows = (line.split("\t") for line in path.read_text().splitlines() if not line.startswith("#"))
    return {name: zlib.decompress(base64.b64decode(data)) for name, data in rows}


def each_word(count, threads, statement):
    """Runs a statement for each of `count` bytes' words, with the offset in %r150 and %d30."""
    return f"""{{ shl.b32 %r150, %t, 2;
again: setp.ge.u32 %p7, %r150, {count}; @%p7 bra done; cvt.u64.u32 %d30, %r150; add.u32 %r151, %shared, %r150;
{statement} add.u32 %r150, %r150, {4 * threads}; bra again;
done: fence.proxy.async; bar.sync 0; }}"""


def fill_shared(count, threads):
    return each_word(
        count, threads, "add.u64 %d30, %d30, %in; ld.global.u32 %r152, [%d30]; st.shared.u32 [%r151], %r152;"
    )


def dump_shared(count, threads):
    return each_word(
        count, threads, "add.u64 %d30, %d30, %out; ld.shared.u32 %r152, [%r151]; st.global.u32 [%d30], %r152;"
    )


def registers(first, count, kind="r"):
    return "{" + ", ".join(f"%{kind}{first + i}" for i in range(count)) + "}"


def move_registers(first, count, threads, *, offset=0, store=False, kind="r"):
    """Loads registers from the input, or stores them to the output. Each has a row, with a word for each thread."""
    size = 8 if kind == "d" else 4
    lines = [f"mad.wide.u32 %d31, %t, {size}, {'%out' if store else '%in'};"]
    for i in range(count):
        register, address = f"%{kind}{first + i}", f"[%d31+{offset + i * threads * size}]"
        lines.append(
            f"st.global.b{8 * size} {address}, {register};"
            if store
            else f"ld.global.b{8 * size} {register}, {address};"
        )
    return "\n".join(lines)
