"""The HTML report says and draws what is so."""

import linecache
import pathlib
import re
import subprocess

import pytest
from pages import box, page_of, parse, transpose

import tilecc
import tilecc.language as T

GEMM = pathlib.Path(__file__).parents[2] / "examples" / "gemm.tile"


@pytest.fixture(autouse=True)
def no_assembler(monkeypatch):
    monkeypatch.setenv("TILECC_PTXAS", "")


def listing(page, kernel=0):
    """By line number, the source and what stands beside it."""
    rows = [(row.all("th")[0].text, row.all("td")) for row in page.section("source", kernel).all("tr")]
    return {int(number): (cells[0].text, cells[1].text) for number, cells in rows if number.isdigit()}


def beside(page, source):
    (found,) = (remark for line, remark in listing(page).values() if source in line)
    return found


def test_the_command_puts_each_decision_beside_its_line(tmp_path):
    subprocess.run(["tilecc", "explain", GEMM, "--arch", "sm_80", "--html", tmp_path / "out.html"], check=True)
    page = parse((tmp_path / "out.html").read_text())
    lines = GEMM.read_text().splitlines()
    assert {number: text for number, (text, _) in listing(page).items()} == dict(list(enumerate(lines, 1))[17:])
    assert "mma.sync m16n8k16" in beside(page, "T.gemm(")
    assert "cp.async" in beside(page, "T.copy(A[")
    assert "128 in each thread" in beside(page, "T.alloc_fragment")


def test_the_source_may_come_from_standard_input():
    done = subprocess.run(["tilecc", "explain", "-", "--html", "-"], input=GEMM.read_bytes(), capture_output=True)
    assert "wgmma" in beside(parse(done.stdout.decode()), "T.gemm(")


def test_the_page_refers_only_to_itself():
    page = page_of(transpose(32))
    links = [node["href"] for node in page.walk() if "href" in node.attributes]
    assert links and set(links) <= {"#" + section["id"] for section in page.all("section")}
    assert not any(node.tag in ("script", "link") or "src" in node.attributes for node in page.walk())
    assert "url(" not in page.all("style")[0].text


@pytest.mark.parametrize(
    "place",
    [
        lambda i, j: (i // 8 * 32 + j % 8 * 4 + i % 4, i % 8 // 4 * 5 + j // 8),
        lambda i, j: ((i * 40 + j) * 7 % 96, (i * 40 + j) // 96),
    ],
    ids=["digits", "table"],
)
def test_a_fragments_pictures_follow_its_layout(place):
    @T.prim_func
    def main(A: T.Tensor((24, 40), T.float32)):
        with T.Kernel(1, threads=96):
            held = T.alloc_fragment((24, 40), T.float32)
            T.annotate_layout({held: T.Fragment((24, 40), forward_fn=place)})
            T.fill(held, 1)
            T.copy(held, A)

    (figure,) = page_of(main).section("threads").all("figure")
    corner = figure.all("div", "corner")[0]
    wanted = [(i, j, *place(i, j)) for i in range(16) for j in range(32)]
    assert [title for title, _ in corner.shapes()] == ["[{}, {}]: thread {}, register {}".format(*at) for at in wanted]
    assert [int(cell.all("text")[0].text) for cell in corner.all("g")] == [at[2] for at in wanted]

    patches = [(title, box(rectangle)) for title, (rectangle,) in figure.all("div", "whole")[0].shapes()]
    left, top = patches[0][1][:2]
    right, bottom = (patches[-1][1][axis] + patches[-1][1][axis + 2] for axis in (0, 1))
    for i in range(24):
        for j in range(40):
            across, down = left + (j + 0.5) * (right - left) / 40, top + (i + 0.5) * (bottom - top) / 24
            there = [
                title for title, (x, y, width, height) in patches if 0 < across - x < width and 0 < down - y < height
            ]
            assert there == [f"warp {place(i, j)[0] // 32}"]


@pytest.mark.parametrize("pitch, ways", [(32, 32), (33, 1), (34, 2), (40, 8)])
def test_bank_conflicts_are_counted_and_drawn(pitch, ways):
    page = page_of(transpose(pitch), disable_vectorize=True)
    verdict = f"{ways}-way bank conflicts" if ways > 1 else "no bank conflicts"
    assert verdict in beside(page, "= early[j, i]")
    (figure,) = (figure for figure in page.section("banks").all("figure") if "= early[j, i]" in figure.text)
    assert verdict in figure.text and len(figure.all("rect", "extra")) == 32 - 32 // ways
    lanes = [tuple(map(int, re.findall(r"\d+", title))) for title, _ in figure.shapes()]
    start = lanes[0][1]
    assert lanes == [(lane, start + 4 * pitch * lane, (start // 4 + pitch * lane) % 32) for lane in range(32)]
    assert len({box(rectangle) for _, (rectangle,) in figure.shapes()}) == 32


def test_lanes_in_padding_make_no_conflict():
    @T.prim_func
    def main(A: T.Tensor((3,), T.float32)):
        with T.Kernel(1, threads=32):
            spaced = T.alloc_shared((3, 8), T.float32)
            T.clear(spaced)
            for i in T.Parallel(3):
                A[i] = spaced[i, 0]

    assert "no bank conflicts" in beside(page_of(main), "= spaced[i, 0]")


def test_the_map_shows_two_buffers_taking_turns_at_the_same_bytes():
    shapes = dict(page_of(transpose(32)).section("shared").shapes())
    (early,), (late,) = shapes["early: bytes 0 to 4096"], shapes["late: bytes 0 to 4096"]
    assert box(early)[0] + box(early)[2] < box(late)[0] and box(early)[1::2] == box(late)[1::2]


def test_tensor_memory_shows_each_buffers_columns_and_lanes():
    @T.prim_func
    def main(A: T.Tensor((128, 96), T.float32), B: T.Tensor((64, 32), T.float32)):
        with T.Kernel(1, threads=128):
            wide = T.alloc_tmem((128, 96), T.float32)
            half = T.alloc_tmem((64, 32), T.float32)
            T.annotate_layout({half: T.Layout((64, 32), lambda i, j: [i % 16 + 32 * (i // 16), j])})
            T.copy(A, wide)
            T.copy(B, half)
            T.copy(wide, A)
            T.copy(half, B)

    page = page_of(main, "sm_100a")
    assert "96 columns" in beside(page, "wide = ")
    shapes = {title: list(map(box, rectangles)) for title, rectangles in page.section("tmem").shapes()}
    ((left, top, width, height),) = shapes["wide: columns 0 to 96 of allocation 0"]
    half = shapes["half: columns 96 to 128 of allocation 0"]
    assert [((y - top) / height * 128, tall / height * 128) for _, y, _, tall in half] == [
        (0, 16),
        (32, 16),
        (64, 16),
        (96, 16),
    ]
    assert (half[0][0] - left, half[0][2]) == pytest.approx((width, width / 3), abs=1.5)


@T.macro
def fill_from(tensor, tile):
    T.copy(tensor, tile)


def test_each_kernel_has_its_part_with_its_macros_and_nothing_else():
    @T.prim_func
    def main(A: T.Tensor((64,), T.float32), B: T.Tensor((64,), T.float32)):
        with T.Kernel(1):
            tile = T.alloc_fragment((64,), T.float32)
            fill_from(A, tile)
            T.copy(tile, B)
        with T.Kernel(1):
            pass

    page = page_of(main)
    assert len(page.all("article")) == 2 and "ld.global" in beside(page, "T.copy(tensor, tile)")
    assert "test_the_map_shows" not in page.text
    assert not any(remark for _, remark in listing(page, 1).values())


def test_a_notebook_gets_the_page_in_a_frame_with_its_cells_source():
    cell = (
        "@T.prim_func\n"
        "def main(A: T.Tensor((64,), T.float32), B: T.Tensor((64,), T.float32)):\n"
        "    with T.Kernel(1):\n"
        "        T.copy(A, B)  # from a cell\n"
    )
    linecache.cache["<cell 1>"] = (len(cell), None, cell.splitlines(keepends=True), "<cell 1>")
    names = {"T": T}
    exec(compile(cell, "<cell 1>", "exec"), names)
    kernel = tilecc.compile(names["main"])
    (frame,) = parse(kernel._repr_html_()).walk()
    assert frame.tag == "iframe" and "sandbox" in frame.attributes
    assert "ld.global" in beside(parse(frame["srcdoc"]), "# from a cell")

    del linecache.cache["<cell 1>"]
    ((line, (source, remark)),) = listing(parse(kernel.explain_html())).items()
    assert (line, source) == (4, "") and "ld.global" in remark


def test_a_huge_tile_makes_a_small_page():
    @T.prim_func
    def main(A: T.Tensor((512, 1024), T.int8)):
        with T.Kernel(1, threads=1024):
            held = T.alloc_fragment((512, 1024), T.int8)
            T.annotate_layout(
                {held: T.Fragment((512, 1024), forward_fn=lambda i, j: (j % 32 * 32 + i % 32, i // 32 * 32 + j // 32))}
            )
            T.fill(held, 1)
            A[0, 0] = 1

    assert len(tilecc.compile(main).explain_html()) < 1_000_000
