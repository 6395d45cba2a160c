"""The simulator against what a real GPU did with the same probes."""

import functools

import probes
import pytest

import tilecc.sim

PROBES = probes.all_probes()
FAMILIES = sorted({probe.name.split()[0].split(".")[0] for probe in PROBES})
recorded = functools.cache(probes.read_table)


def simulate(probe):
    source, output = probes.aligned(probe.source), probes.aligned(probe.blank)
    mapped = output if "store" in probe.name else source
    tensor_map = tilecc.sim.TensorMap(mapped, **probe.tensor_map) if probe.tensor_map else bytes(128)
    tilecc.sim.launch(
        probes.HEADER + probe.ptx(),
        "probe",
        grid=probe.cluster,
        block=probe.threads,
        args=[source, output, tensor_map],
        shared_bytes=probes.SHARED_BYTES,
    )
    return output


def test_every_probe_has_a_name_of_its_own():
    assert len({probe.name for probe in PROBES}) == len(PROBES)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_simulator_does_what_the_gpu_did(family):
    members = [probe for probe in PROBES if probe.name.split()[0].split(".")[0] == family]
    assert [p.name for p in members if bytes(simulate(p)) != recorded()[p.name]] == []
