"""Lays the page out in headless Chromium, where that is installed."""

import html
import json
import pathlib
import re
import shutil
import subprocess

import pytest
from pages import transpose
from test_hostile_names import NAMES, named

import tilecc

GEMM = pathlib.Path(__file__).parents[2] / "examples" / "gemm.tile"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

pytestmark = pytest.mark.skipif(
    not CHROMIUM, reason="needs Chromium, which the tests do not install: it is a 100 MB download"
)

# The pages can run no script, so the one that frames them takes their measurements.
MEASURE = """
onload = () => {
    const facts = [...document.querySelectorAll("iframe")].map(frame => {
        const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
        const box = node => node.getBoundingClientRect();
        const pokesOut = node => {
            const own = box(node), room = box(node.ownerSVGElement);
            const across = Math.max(room.left - own.left, own.right - room.right);
            return Math.max(across, room.top - own.top, own.bottom - room.bottom) > 1.5;
        };
        const cells = all("tr.decided").map(row => [...row.querySelectorAll("td")].map(box));
        return {
            title: page.title,
            overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
            pictures: all("svg").filter(picture => box(picture).height >= 10).length,
            clipped: all("svg rect, svg text").filter(pokesOut).map(node => node.outerHTML),
            unpainted: all("svg rect").filter(node => getComputedStyle(node).fill == "rgb(0, 0, 0)").length,
            beside: cells.length > 0 && cells.every(([a, b]) => a.top == b.top && a.right <= b.left + 1),
            foreign: all("script, img, [onerror]").length,
        };
    });
    document.body.textContent = JSON.stringify(facts);
};
"""


def measure(pages, folder):
    """Takes pairs of a page and a width."""
    frames = "".join(f'<iframe width={width} srcdoc="{html.escape(page)}"></iframe>' for page, width in pages)
    (folder / "frames.html").write_text(f"<!DOCTYPE html><meta charset=utf-8><script>{MEASURE}</script>{frames}")
    # Chromium's sandbox does not start as root or in most containers. It is kept off the network.
    flags = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={folder / 'profile'}"]
    flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [CHROMIUM, *flags, "--dump-dom", (folder / "frames.html").as_uri()]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", output, re.S)[1]))


def test_pages_lay_out_whole_at_any_width(tmp_path, monkeypatch):
    monkeypatch.setenv("TILECC_PTXAS", "")
    titled = {"turn for sm_90a": tilecc.compile(transpose(32), target="sm_90a").explain_html()}
    for arch in ("sm_80", "sm_90a", "sm_100a"):
        command = ["tilecc", "explain", GEMM, "--arch", arch, "--html", "-"]
        titled[f"gemm for {arch}"] = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    command = ["tilecc", "profile", GEMM, "--arch", "sm_90a", "--device", "sim", "--html", tmp_path / "profile.html"]
    subprocess.run(command, capture_output=True, check=True)
    titled["gemm for sm_90a"] = (tmp_path / "profile.html").read_text()  # which is the same page with more on it
    titled |= {f"{name} for sm_80": named(name).explain_html() for name in NAMES[:3]}
    cases = [(title, 1400) for title in titled] + [("turn for sm_90a", 600), ("gemm for sm_90a", 600)]
    measured = measure([(titled[title], width) for title, width in cases], tmp_path)
    for (title, width), facts in zip(cases, measured, strict=True):
        assert facts.pop("pictures") == titled[title].count("<svg ") >= 3, (title, width)
        assert facts == {"title": title, "overflow": 0, "clipped": [], "unpainted": 0, "beside": True, "foreign": 0}
