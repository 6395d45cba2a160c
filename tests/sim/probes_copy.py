"""Probes of asynchronous copies: tensor loads and stores, im2col, reductions and multicast."""

import math

import numpy as np
from probes import Probe, dump_shared, each_word, fill_shared, noise
from probes_matrix import elements

THREADS, TILE_BYTES = 32, 2048
SIZES = {"UINT8": 1, "UINT16": 2, "FLOAT16": 2, "BFLOAT16": 2, "INT32": 4, "FLOAT32": 4, "TFLOAT32": 4}
COUNTING = np.arange(1, 16385, dtype=np.uint16)
CLEAR = each_word(TILE_BYTES, THREADS, "st.shared.u32 [%r151], 0xEEEEEEEE;")
CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
# It gives up rather than hang, should a GPU count other bytes than the probe expects.
WAIT = """{ mov.u32 %r140, 0;
again: mbarrier.test_wait.parity.shared.b64 %p6, [%bar], 0; @%p6 bra done;
add.u32 %r140, %r140, 1; setp.lt.u32 %p6, %r140, 1000000; @%p6 bra again; trap;
done: }"""
FINISH_STORE = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"


def tensor(dtype, dims, **fields):
    strides = [-(-dims[0] * SIZES[dtype] // 16) * 16 + 16]
    for size in dims[1:-1]:
        strides.append(strides[-1] * size)
    return {"dtype": dtype, "global_dim": dims, "global_stride_bytes": strides[: len(dims) - 1], **fields}


def vector(values):
    return "{" + ", ".join(map(str, values)) + "}"


def receive(name, copy, count, source=COUNTING, fields=None, cluster=1):
    """Each block expects `count` bytes, and then writes its tile out."""
    body = f"""@%first mbarrier.init.shared.b64 [%bar], 1; {CLEAR}
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {count}; {CLUSTER_SYNC}
        {copy} {WAIT} {CLUSTER_SYNC} mad.wide.u32 %out, %rank, {TILE_BYTES}, %out; {dump_shared(TILE_BYTES, THREADS)}"""
    return Probe(name, body, THREADS, source, np.zeros(TILE_BYTES * cluster, np.uint8), fields, cluster)


def load(name, fields, corner, offsets=None, source=COUNTING):
    if offsets is None:
        steps = fields.get("element_stride", [1] * len(corner))
        count = math.prod(-(-size // step) for size, step in zip(fields["box_dim"], steps))
    else:
        count = fields["channels_per_pixel"] * fields["pixels_per_column"]
    form = f"{len(corner)}d" + ".im2col" * bool(offsets)
    copy = f"""@%first cp.async.bulk.tensor.{form}.shared::cluster.global.mbarrier::complete_tx::bytes
        [%shared], [%map, {vector(corner)}], [%bar]{f", {vector(offsets)}" if offsets else ""};"""
    return receive(f"load {name}", copy, count * SIZES[fields["dtype"]], source, fields)


def store(name, fields, corner, opcode="cp.async.bulk.tensor.{}d.global.shared::cta", source=COUNTING, blank=None):
    body = f"""{fill_shared(TILE_BYTES, THREADS)}
        @%first {opcode.format(len(corner))}.bulk_group [%map, {vector(corner)}], [%shared]; {FINISH_STORE}"""
    return Probe(f"store {name}", body, THREADS, source, np.zeros(8192, np.uint8) if blank is None else blank, fields)


def image(dims, lower, upper, pixels, channels=8, **fields):
    return tensor(
        "UINT16",
        dims,
        lower_corner=lower,
        upper_corner=upper,
        channels_per_pixel=channels,
        pixels_per_column=pixels,
        **fields,
    )


def loads():
    yield load("1d", tensor("UINT16", [100], box_dim=[128]), [-8])
    yield load("4d", tensor("UINT16", [20, 5, 4, 3], box_dim=[16, 3, 2, 2], swizzle="32B"), [8, 3, -1, 1])
    yield load(
        "5d",
        tensor("UINT8", [32, 3, 4, 3, 2], box_dim=[16, 2, 3, 2, 2], element_stride=[1, 1, 2, 1, 1]),
        [16, 2, 1, 0, 0],
    )
    rough = np.concatenate([noise(64, "tf32").astype(np.uint32), 0x3F800000 + 0x800 * np.arange(64, dtype=np.uint32)])
    rough[:6] = 0x7F800001, 0xFFC00000, 0x7F7FFFFF, 0x7F800000, 0x00001800, 0x80003000
    yield load("tf32", tensor("TFLOAT32", [128], box_dim=[128]), [0], source=rough)
    yield load("im2col 3d", image([8, 9, 3], [-1], [-1], 24), [0, 3, 0], [2])
    yield load("im2col 4d, padded", image([16, 5, 4, 2], [-1, -1], [-1, -1], 48), [8, -1, -1, 0], [0, 1])
    yield load("im2col 4d, unpadded", image([8, 6, 5, 3], [0, 0], [-2, -2], 40), [0, 2, 1, 0], [2, 1])
    yield load("im2col 4d, unequal corners", image([8, 6, 5, 3], [-2, 0], [1, -1], 64), [0, -1, 2, 0], [1, 0])
    yield load(
        "im2col 4d, strided",
        image([8, 8, 7, 3], [-1, -1], [-1, -1], 40, element_stride=[1, 2, 2, 1]),
        [0, 3, 1, 0],
        [1, 2],
    )
    yield load(
        "im2col 4d, off the stride",
        image([8, 8, 7, 3], [-1, 0], [0, -1], 32, element_stride=[1, 3, 2, 1]),
        [0, 0, 1, 0],
        [0, 0],
    )
    yield load(
        "im2col 4d, swizzled", image([40, 4, 3, 2], [-1, -1], [-1, -1], 32, 32, swizzle="64B"), [16, 0, 0, 0], [2, 2]
    )
    yield load("im2col 5d", image([8, 4, 3, 3, 2], [-1, 0, -1], [-1, -1, 0], 64), [0, 1, 0, -1, 0], [1, 1, 0])


def stores():
    for swizzle in ("NONE", "32B", "64B", "128B"):
        width = 24 if swizzle == "NONE" else int(swizzle[:-1]) // 2
        yield store(f"swizzle {swizzle}", tensor("UINT16", [72, 12], box_dim=[width, 10], swizzle=swizzle), [16, 4])
    yield store("narrower than its swizzle", tensor("UINT16", [72, 12], box_dim=[16, 10], swizzle="128B"), [8, 0])
    yield store("ragged edge", tensor("UINT16", [21, 6], box_dim=[32, 4]), [0, 1])
    yield store("ragged edge of bytes", tensor("UINT8", [19, 6], box_dim=[32, 4]), [0, 1])
    yield store("3d, strided", tensor("UINT16", [16, 9, 4], box_dim=[8, 5, 2], element_stride=[1, 2, 1]), [8, 1, 3])
    yield store(
        "im2col",
        image([8, 5, 4, 2], [0, 0], [-1, -1], 20),
        [0, 1, 1, 0],
        "cp.async.bulk.tensor.{}d.global.shared::cta.im2col_no_offs",
    )
    for operation, dtype, kind in (
        ("add", "FLOAT32", "f32"),
        ("add", "FLOAT16", "f16"),
        ("add", "BFLOAT16", "bf16"),
        ("max", "FLOAT16", "f16"),
        ("min", "INT32", "s32"),
    ):
        source, blank = elements(kind, TILE_BYTES, "tile", True), elements(kind, 512, "tensor", True)
        opcode = f"cp.reduce.async.bulk.tensor.{{}}d.global.shared::cta.{operation}"
        yield store(f"{operation} {dtype}", tensor(dtype, [16, 6], box_dim=[16, 4]), [0, 3], opcode, source, blank)
    tiny = np.tile(np.array([1, 0x80000005, 0x00400000, 0x00800000], np.uint32), 128)
    yield store(
        "add subnormals",
        tensor("FLOAT32", [16], box_dim=[16]),
        [0],
        "cp.reduce.async.bulk.tensor.{}d.global.shared::cta.add",
        tiny,
        tiny[:16],
    )


def bulk_copies():
    tiny = np.tile(np.array([1, 0x80000005, 0x00400000, 0x3F800000], np.uint32), 16)
    body = f"""{fill_shared(256, THREADS)} @%first cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%out],
        [%shared], 256; {FINISH_STORE}"""
    yield Probe("bulk add.f32", body, THREADS, tiny, tiny)
    body = f"""{CLEAR} mad.lo.u32 %r0, %t, 16, %shared; mad.wide.u32 %d0, %t, 32, %in; rem.u32 %r1, %t, 17;
        cp.async.cg.shared.global [%r0], [%d0], 16, %r1; cp.async.wait_all; bar.sync 0; {dump_shared(512, THREADS)}"""
    yield Probe("cp.async with a source size", body, THREADS, COUNTING, np.zeros(512, np.uint8))
    copy = """mad.lo.u32 %r0, %rank, 512, %shared; mul.lo.u32 %r1, %rank, 5; mov.u16 %h0, 3;
        @%first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%r0],
        [%map, {8, %r1}], [%bar], %h0;"""
    yield receive(
        "multicast tensor", copy, 1024, fields=tensor("UINT16", [64, 12], box_dim=[32, 8], swizzle="64B"), cluster=2
    )
    copy = """setp.lt.and.u32 %p0, %rank, 2, %first; mad.wide.u32 %d0, %rank, 256, %in;
        mad.lo.u32 %r0, %rank, 16, %shared;
        shl.b32 %r1, 5, %rank; cvt.u16.u32 %h0, %r1;
        @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%r0], [%d0], 128,
        [%bar], %h0;"""
    yield receive("multicast to alternate blocks", copy, 128, cluster=4)
    copy = """xor.b32 %r2, %rank, 1; mad.lo.u32 %r0, %t, 8, %shared; mapa.shared::cluster.u32 %r0, %r0, %r2;
        mapa.shared::cluster.u32 %r1, %bar, %r2;
        st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%r0], {%t, %rank}, [%r1];"""
    yield receive("st.async", copy, 8 * THREADS, cluster=2)


def probes():
    return [*loads(), *stores(), *bulk_copies()]
