"""The disk cache of machine code. A script that counts its runs stands in for ptxas."""

import os
import subprocess
import sys

import pytest

import tilecc
from launch_kernels import add
from tilecc import _native


class Cache:
    def __init__(self, folder, monkeypatch):
        self.root, self.ptxas, self.tally = folder / "new" / "cache", folder / "ptxas", folder / "tally"
        self.ptxas.write_text(f'#!/bin/sh\necho >>{self.tally}\n(echo "$4"; cat "$5") >"$7"\n')
        self.ptxas.chmod(0o755)
        self.tally.touch()
        monkeypatch.setenv("TILECC_PTXAS", str(self.ptxas))
        monkeypatch.setenv("TILECC_CACHE_DIR", str(self.root))

    def files(self):
        return [path for path in self.root.rglob("*") if path.is_file()]

    def runs_after(self, kernel):
        assert kernel.get_cubin().decode() == f"{kernel.target}\n{kernel.get_kernel_source()}"
        return len(self.tally.read_text())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    return Cache(tmp_path, monkeypatch)


def test_whatever_changes_the_code_changes_the_key(cache):
    assert [cache.runs_after(tilecc.compile(add(), target="sm_80")) for _ in range(2)] == [1, 1]
    assert cache.runs_after(tilecc.compile(add(), target="sm_86")) == 2
    assert cache.runs_after(tilecc.compile(add(tile=32), target="sm_80")) == 3
    cache.ptxas.write_text(cache.ptxas.read_text() + "# a newer one\n")
    assert cache.runs_after(tilecc.compile(add(), target="sm_80")) == 4


DAMAGE = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[:-1],
    "extended": lambda data: data + b"\0",
    "flipped": lambda data: data[:300] + bytes([data[300] ^ 1]) + data[301:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_made_again(cache, damage):
    kernel = tilecc.compile(add())
    cache.runs_after(kernel)
    (path,) = cache.files()
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [cache.runs_after(kernel), cache.runs_after(kernel)] == [2, 2]


def test_an_entry_under_anothers_name_is_not_believed(cache):
    kernels = [tilecc.compile(add(tile=tile)) for tile in (32, 64)]
    assert [cache.runs_after(kernel) for kernel in kernels] == [1, 2]
    first, second = cache.files()
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)
    assert [cache.runs_after(kernel) for kernel in kernels] == [3, 4]


@pytest.mark.parametrize(
    "variable, value", [("TILECC_CACHE_DIR", f"{__file__}/under-a-file"), ("TILECC_CACHE_MB", "0")]
)
def test_without_a_cache_it_only_takes_longer(cache, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    kernel = tilecc.compile(add())
    assert [cache.runs_after(kernel), cache.runs_after(kernel)] == [1, 2]
    assert not cache.files()


def test_tilelangs_switch_turns_it_off_and_on(cache, monkeypatch):
    monkeypatch.setenv("TILECC_CACHE_MB", "7")
    kernel = tilecc.compile(add())
    cache.runs_after(kernel)
    tilecc.settings.disable_cache()
    assert cache.runs_after(kernel) == 2
    tilecc.settings.enable_cache()
    assert cache.runs_after(kernel) == 2 and os.environ["TILECC_CACHE_MB"] == "7"


def test_the_least_recently_used_make_room(cache, monkeypatch):
    monkeypatch.setenv("TILECC_CACHE_MB", "1")
    _native.cache_store("kept", "k")
    (kept,) = cache.files()
    (kept.parent / "notes.txt").write_text("not ours")
    for index in range(200):
        _native.cache_store(str(index), "x" * 20_000)
        os.utime(kept, (2e9, 2e9))  # later than any store, however coarse the clock
    assert 0.5e6 < sum(path.stat().st_size for path in cache.files()) <= 1 << 20
    assert _native.cache_load("kept") == "k" and _native.cache_load("0") is None
    assert kept.stat().st_mtime != 2e9 and (kept.parent / "notes.txt").exists()


def test_processes_that_store_at_once_never_show_half_an_entry(cache):
    script = """if True:
        import sys
        from tilecc import _native
        for _ in range(60):
            _native.cache_store("shared", sys.argv[1] * 100_000)
            text = _native.cache_load("shared")
            assert text == text[0] * 100_000
    """
    children = [subprocess.Popen([sys.executable, "-c", script, letter]) for letter in "abcd"]
    assert [child.wait() for child in children] == [0] * 4
    assert len(cache.files()) == 1


def test_ptxas_notes_and_errors_are_passed_on(cache, monkeypatch):
    note = "(C7517) warpgroup.wait is injected in around line 9"
    cache.ptxas.write_text(cache.ptxas.read_text() + f"echo 'ptxas info    : {note}' >&2\n")
    for _ in range(2):
        assert tilecc.compile(add(), target="sm_100a").resources[0].notes == note + "\n"
    cache.ptxas.write_text("#!/bin/sh\necho out of luck; exit 1\n")
    with pytest.raises(RuntimeError, match="add cannot be assembled: out of luck"):
        tilecc.compile(add()).get_cubin()
    monkeypatch.setenv("TILECC_PTXAS", "")
    assert "there is no ptxas" in tilecc.compile(add(), target="sm_100a").explain()


@pytest.mark.parametrize("kept", [0, 3, 64, 1000, -1])
def test_machine_code_that_a_full_disk_cut_short_is_refused_and_not_kept(cache, kept):
    cache.ptxas.write_text(f'#!/bin/sh\nptxas "$@" && head -c {kept} "$7" >"$7.part" && mv "$7.part" "$7"\n')
    with pytest.raises(RuntimeError, match="cut short"):
        tilecc.compile(add(8, 64)).get_cubin()
    assert not cache.files()


def test_ptx_that_was_edited_by_hand_is_used_and_not_overwritten(tmp_path, monkeypatch):
    for variable in ("TILECC_KEEP_PTX", "TILECC_EDITED_PTX"):
        monkeypatch.setenv(variable, str(tmp_path))
    edited = tilecc.compile(add()).get_kernel_source() + "// edited\n"
    (path,) = tmp_path.glob("*.ptx")
    for encoding in ("utf-8", "utf-8-sig"):
        path.write_text(edited, encoding)
        assert tilecc.compile(add()).get_kernel_source() == path.read_text(encoding) == edited
    path.write_text(edited, "utf-16")
    with pytest.raises(RuntimeError, match="not ASCII or UTF-8"):
        tilecc.compile(add())
    monkeypatch.setenv("TILECC_EDITED_PTX", str(tmp_path / "misspelt"))
    with pytest.raises(RuntimeError, match="TILECC_EDITED_PTX.*No such file"):
        tilecc.compile(add())
