"""`tilecc tma` and `tilecc.tma`."""

import itertools
import json
import subprocess

import pytest

import tilecc.tma
from recorded import rows

BYTES = {"8": 1, "16": 2, "32": 4, "64": 8}


def tma(line):
    return subprocess.run(["tilecc", "tma", *line.split()], capture_output=True, text=True)


def test_a_row_major_request_comes_out_in_the_drivers_order():
    tensor = "--dtype bf16 --shape 7,300,4096 --strides 2000000,4160"
    found = json.loads(tma(f"{tensor} --box 1,128,64 --swizzle 128B --l2 256B --oob nan --json").stdout)
    assert found["arguments"] == {
        "tensorDataType": "CU_TENSOR_MAP_DATA_TYPE_BFLOAT16",
        "tensorRank": 3,
        "globalDim": [4096, 300, 7],
        "globalStrides": [8320, 4000000],
        "boxDim": [64, 128, 1],
        "elementStrides": [1, 1, 1],
        "interleave": "CU_TENSOR_MAP_INTERLEAVE_NONE",
        "swizzle": "CU_TENSOR_MAP_SWIZZLE_128B",
        "l2Promotion": "CU_TENSOR_MAP_L2_PROMOTION_L2_256B",
        "oobFill": "CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA",
    }


@pytest.mark.parametrize(
    "line",
    ["--dtype e4m3 --shape 1000 --box 256", "--dtype e2m1 --shape 64,512 --box 8,128 --swizzle 64B --l2 64B",
     "--dtype f32 --shape 4,8,8 --box 2,8,8 --interleave 32B --swizzle 32B --element-strides 1,2,1 --oob nan"],
)  # fmt: skip
def test_the_snippet_compiles(cc, cuda_include, tmp_path, line):
    snippet = json.loads(tma(line + " --json").stdout)["c"]
    assert tma(line).stdout.endswith(snippet)
    (tmp_path / "map.c").write_text(snippet)
    cc("-fsyntax-only", "-isystem", cuda_include, tmp_path / "map.c")


@pytest.mark.parametrize(
    "line, rule, nearest",
    [
        (
            "--shape 64,4096 --box 128,128 --swizzle 128B",
            "256 bytes, more than the swizzle's span",
            "--box 128,64 --swizzle 128B",
        ),
        ("--shape 3,64,100 --box 1,8,8", "a stride is 200 bytes", "--strides 6656,104,1"),
        ("--shape 64,64 --box 300,12", "box dimension is 300", "--box 256,16"),
        ("--shape 64,64 --box 8,8 --strides 1,64", "last dimension has stride 64", "--shape 64,64"),
        ("--shape 2,2,2,2,2,8 --box 1,1,1,1,1,8", "the rank is 6", "merge dimensions"),
    ],
)
def test_a_refusal_names_the_rule_and_the_nearest_choice(line, rule, nearest):
    done = tma("--dtype f16 " + line)
    assert (done.returncode, done.stdout) == (1, "")
    assert rule in done.stderr.splitlines()[0] and nearest in done.stderr.splitlines()[1]


def test_the_nearest_choice_to_a_recorded_refusal_is_legal():
    refused = (
        fields
        for row, fields in rows("tensor_map_verdicts.tsv")
        if row["verdict"] == "reject" and row["address_offset"] == "0"
    )
    for fields in itertools.islice((fields for fields in refused if 1 <= len(fields["global_dim"]) <= 5), 60):
        size = next(size for bits, size in BYTES.items() if fields["dtype"].removesuffix("_FTZ").endswith(bits))
        lists = {"shape": fields["global_dim"], "box": fields["box_dim"], "element-strides": fields["element_stride"]}
        lists["strides"] = [1, *(-(-stride // size) for stride in fields["global_stride_bytes"])]
        line = " ".join(f"--{name} {','.join(map(str, items[::-1]))}" for name, items in lists.items())
        line += f" --dtype {fields['dtype']} --swizzle {fields['swizzle']}"
        line += f" --interleave {fields['interleave']} --oob {fields['oob_fill']}"
        found = json.loads(tma(line + " --json").stdout)
        assert found["legal"] or tma(found["nearest"]).returncode == 0, line


@pytest.mark.parametrize(
    "line",
    [
        "--dtype f17 --shape 8 --box 8",
        "--dtype f16 --shape 8,x --box 8",
        "--dtype f16 --shape 8,8 --box 8",
        "--dtype f16 --shape 8",
        "--dtype f16 --shape 8 --box 8 --swizzle 48B",
        "--bogus",
        "--dtype",
    ],
)
def test_bad_usage(line):
    done = tma(line)
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1


def test_the_rules_for_four_bit_types():
    def why(dtype, address=0, columns=256, box=128, **more):
        return tilecc.tma.why_rejected(
            address, dtype=dtype, global_dim=[columns, 8], global_stride_bytes=[256], box_dim=[box, 8], **more
        )

    assert why("16U4_ALIGN16B", swizzle="128B") is None and why("16U4_ALIGN8B", 16, 254, 32) is None
    assert "multiple of 32" in why("16U4_ALIGN16B", address=16)
    assert "multiple of 128" in why("16U4_ALIGN16B", columns=192)
    assert "exactly 128" in why("16U6_ALIGN16B", box=64)
    assert "128 or none" in why("16U4_ALIGN16B", swizzle="64B")
    assert "multiple of 2" in why("16U4_ALIGN8B", columns=255)
    assert "8 bytes" in why("16U4_ALIGN8B", box=16)
