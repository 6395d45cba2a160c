"""Runs a few lines of PTX as a kernel, and plants faults in them."""

import numpy as np
import pytest
from probes import aligned

import tilecc
import tilecc.sim

SHARED_BYTES = 32 * 1024
WORDS = 1024
SEEDS = (0, 1, 2)


def module(body, heading="", directives=""):
    """%t is the thread, %own and %mine its word of shared memory and of the output, and %bar a place for mbarriers."""
    return f""".version 8.8
.target sm_100a
.address_size 64
.extern .shared .align 1024 .b8 memory[];
{heading}
.visible .entry snippet(.param .u64 source, .param .u64 output) {directives}
{{
.reg .pred %p<8>, %first, %warp0; .reg .b8 %b<4>; .reg .b16 %h<8>; .reg .b32 %r<64>, %t, %rank, %shared, %own, %bar;
.reg .b64 %d<8>, %in, %out, %mine;
ld.param.u64 %in, [source]; ld.param.u64 %out, [output]; mov.u32 %t, %tid.x; mov.u32 %rank, %cluster_ctarank;
setp.eq.u32 %first, %t, 0; setp.lt.u32 %warp0, %t, 32; mad.wide.u32 %mine, %t, 4, %out;
mov.u32 %shared, memory; mad.lo.u32 %own, %t, 4, %shared; add.u32 %bar, %shared, {SHARED_BYTES - 64};
{body}
}}"""


def run(body, threads=64, source=None, heading="", directives="", cluster=1, grid=None, **options):
    """The input counts from 1 unless it is given. Returns the output."""
    source = aligned(np.arange(1, WORDS + 1, dtype=np.uint32) if source is None else source)
    output = aligned(np.zeros(WORDS, np.uint32)).view(np.uint32)
    shape = {"grid": grid or cluster, "block": threads, "cluster": cluster, "shared_bytes": SHARED_BYTES}
    tilecc.sim.launch(module(body, heading, directives), "snippet", args=[source, output], **shape, **options)
    return output


def fails(kind, pattern, body, **options):
    """Checks that every schedule finds the fault. `kind` lists the kinds that are right."""
    for seed in SEEDS:
        with pytest.raises(tilecc.KernelError, match=f"(?s){pattern}") as caught:
            run(body, seed=seed, **options)
        assert caught.value.kind in kind.split()


def needs(statement, kind, pattern, body, **options):
    """Checks that the body is clean under every schedule, and that it fails without its last `statement`."""
    outputs = [run(body, seed=seed, **options) for seed in SEEDS]
    assert all(np.array_equal(output, outputs[0]) for output in outputs)
    before, found, after = body.rpartition(statement)
    assert found
    fails(kind, pattern, before + after, **options)
    return outputs[0]


def wait(address="%bar", parity=0):
    return f"{{ again: mbarrier.try_wait.parity.shared.b64 %p7, [{address}], {parity}; @!%p7 bra again; }}"


def init(count, address="%bar"):
    return f"@%first mbarrier.init.shared.b64 [{address}], {count}; bar.sync 0;"
