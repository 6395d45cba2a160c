"""tilecc.sim.launch as an interface: arguments, refusals, interruption and the progress bar."""

import _thread
import io
import sys
import threading

import numpy as np
import pytest
from probes import aligned
from ptx_snippets import fails, module, run

import tilecc
import tilecc.sim
from recorded import rows

COPY = module("mad.wide.u32 %d0, %t, 4, %in; ld.global.u32 %r0, [%d0]; st.global.u32 [%mine], %r0;")
ENDLESS = "again: add.u32 %r0, %t, 1; bra again;"


def copy(source, output, **options):
    tilecc.sim.launch(COPY, "snippet", **{"grid": 1, "block": 4, "args": [source, output], **options})


def test_a_view_gives_the_kernel_only_what_it_spans():
    source, output = np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
    copy(source[3:], output[:4])
    assert list(output) == [3, 4, 5, 6, 0, 0, 0, 0]
    with pytest.raises(tilecc.KernelError, match="element 3 of argument 1, which has 3"):
        copy(source, output[:3])


def test_a_read_only_array_is_not_written():
    output = np.zeros(4, np.int32)
    output.flags.writeable = False
    with pytest.raises(tilecc.KernelError, match="read-only"):
        copy(np.ones(4, np.int32), output)
    assert not output.any()


def test_a_pointer_passed_as_bytes_needs_its_array_listed():
    source, output = np.arange(4, dtype=np.int32), np.zeros(4, np.int32)
    pointer = source.ctypes.data.to_bytes(8, "little")
    with pytest.raises(tilecc.KernelError, match="out of bounds"):
        copy(pointer, output)
    copy(pointer, output, reachable=[source])
    assert list(output) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"args": []}, ValueError, "takes 2 arguments, not 0"),
        ({"args": [np.int32(1), bytes(8)]}, ValueError, "argument 0 of snippet has 8 bytes, not 4"),
        ({"args": [1, 2]}, TypeError, "argument 0 must be an array, a NumPy scalar"),
        ({"block": 2048}, ValueError, "1 to 1024 threads"),
        ({"grid": (1, 0)}, ValueError, "grid must be"),
        ({"grid": 3, "cluster": 2}, ValueError, "whole number of clusters"),
        ({"shared_bytes": 300000}, ValueError, "bytes of shared memory"),
    ],
)
def test_a_launch_that_does_not_suit_the_entry(options, error, message):
    with pytest.raises(error, match=message):
        copy(np.zeros(4, np.int32), np.zeros(4, np.int32), **options)


@pytest.mark.parametrize(
    "ptx, message",
    [
        (COPY.replace("snippet", "other"), "no entry named snippet; it has other"),
        (module("add.u32 %r0, %nothing, 1;"), r"ptx:\d+: %nothing is not declared"),
        (module("bra nowhere;"), "nowhere is not declared"),
        (module("add.u32 %r0 %r1;"), "expected ','"),
        (COPY[:-1], "expected '}'"),
    ],
)
def test_ptx_that_cannot_be_read(ptx, message):
    with pytest.raises(ValueError, match=message):
        tilecc.sim.launch(ptx, "snippet", grid=1, block=1)


def test_tensor_maps_are_refused_as_the_driver_refuses_them():
    memory = aligned(np.zeros(256, np.uint8))
    for row, fields in rows("tensor_map_verdicts.tsv"):
        try:
            verdict = (
                "accept"
                if len(bytes(tilecc.sim.TensorMap(memory[int(row["address_offset"]) :], **fields))) == 128
                else ""
            )
        except ValueError:
            verdict = "reject"
        assert verdict == row["verdict"], fields


def test_the_fault_of_the_lowest_block_is_reported():
    body = """mov.u32 %r1, %ctaid.x; setp.lt.u32 %p0, %r1, 5; @%p0 exit; setp.gt.u32 %p0, %r1, 5; @%p0 trap;
        mov.u32 %r0, 0;
        again: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 100000; @%p0 bra again; trap;"""
    fails("assert", r"block \(5, 0, 0\)", body, grid=40)


def test_a_grid_too_large_to_be_resident_cannot_meet():
    body = """red.global.add.u32 [%out], 1; mov.u32 %r1, %nctaid.x;
        again: ld.acquire.gpu.global.u32 %r0, [%out]; setp.lt.u32 %p0, %r0, %r1; @%p0 bra again;"""
    ptx, arguments = module(body), {"block": 1, "shared_bytes": 120000}
    tilecc.sim.launch(ptx, "snippet", grid=148, args=[bytes(8), np.zeros(1, np.uint32)], **arguments)
    with pytest.raises(tilecc.KernelError, match="cannot hold all the blocks"):
        tilecc.sim.launch(ptx, "snippet", grid=149, args=[bytes(8), np.zeros(1, np.uint32)], **arguments)


def test_ctrl_c_stops_an_endless_kernel():
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        run(ENDLESS, grid=4)


def test_a_long_run_draws_a_bar_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "0/4" in text and "0/4" not in self.getvalue():
                threading.Timer(0.05, _thread.interrupt_main).start()
            return super().write(text)

    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(tilecc.sim, "_QUIET_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run(ENDLESS, grid=4)
    assert "simulating snippet" in sys.stderr.getvalue()
