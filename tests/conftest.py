"""What every test shares: the tools on PATH, a cache of its own, and ptxas run on each kernel that it compiles."""

import os
import pathlib
import shutil
import signal
import subprocess
import sysconfig
import tempfile

import pytest

ROOT = pathlib.Path(__file__).parent.parent
BUILD = pathlib.Path(os.environ.get("TILECC_BUILD", ROOT / "build")).absolute()
REMARKS = ("Potential Performance Loss", " is injected ")


def pytest_addoption(parser):
    parser.addoption("--no-ptxas", action="store_true", help="do not assemble the kernels that tests compile")


def prepend(variable, folder):
    os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def pytest_configure(config):
    if not (shutil.which("nvcc") and shutil.which("ptxas")):
        prepend("PATH", pathlib.Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin"))
    prepend("PATH", BUILD)
    prepend("PYTHONPATH", ROOT / "python")
    os.environ.pop("TILECC_ARCH", None)
    os.environ["TILECC_CHECK_PASSES"] = "1"
    # A job in the background starts with Ctrl-C ignored, and some tests end a run with it.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    scratch = pathlib.Path(tempfile.mkdtemp(prefix="tilecc-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
    os.environ["TILECC_CACHE_DIR"] = str(scratch / "cache")
    config.assembler = None if config.getoption("no_ptxas", False) else Assembler(scratch / "ptx")


class Assembler:
    """Assembles, once each, the kernels that this process and its children have compiled."""

    def __init__(self, folder):
        self.folder = folder
        self.verdicts = {}
        os.environ["TILECC_KEEP_PTX"] = str(folder)

    def assemble(self, path):
        """Returns ptxas's errors and its remarks on lost performance. Only some instructions can draw those."""
        ptx = path.read_text()
        level = "-O3" if "wgmma" in ptx or "setmaxnreg" in ptx else "-O0"
        arch = path.suffixes[0][1:]
        done = subprocess.run(
            ["ptxas", "-v", level, "-arch", arch, path, "-o", self.folder / "cubin"], capture_output=True, text=True
        )
        lines = (done.stdout + done.stderr).splitlines()
        remarks = [line for line in lines if any(remark in line for remark in REMARKS)]
        return (lines[:20] or ["ptxas failed"]) if done.returncode else [], remarks

    def complaints(self, remarks_allowed):
        for path in sorted(self.folder.glob("*.ptx")):
            if path.name not in self.verdicts:
                self.verdicts[path.name] = self.assemble(path)
            errors, remarks = self.verdicts[path.name]
            lines = errors if remarks_allowed else errors + remarks
            if lines:
                (BUILD / "refused").mkdir(parents=True, exist_ok=True)
                yield f"ptxas on {shutil.copy(path, BUILD / 'refused')}:"
                yield from lines
            path.unlink()


@pytest.fixture(autouse=True)
def assembled_kernels(request):
    yield
    if request.config.assembler:
        complaints = list(request.config.assembler.complaints(request.node.get_closest_marker("assembler_notes")))
        if complaints:
            pytest.fail("\n".join(complaints), pytrace=False)


@pytest.fixture
def edit_ptx(tmp_path, monkeypatch):
    """Makes later compilations of a kernel run its PTX as changed by a function."""
    import tilecc

    def edit(func, target, change):
        monkeypatch.setenv("TILECC_KEEP_PTX", os.fspath(tmp_path))
        tilecc.compile(func, target=target)
        (path,) = tmp_path.glob("*.ptx")
        path.write_text(change(path.read_text()))
        monkeypatch.setenv("TILECC_KEEP_PTX", "")
        monkeypatch.setenv("TILECC_EDITED_PTX", os.fspath(tmp_path))

    return edit


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from tilecc.gpu import gpus

        if not gpus():
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def cuda_include():
    """The folder that holds cuda.h."""
    return pathlib.Path(shutil.which("nvcc")).resolve().parent.parent / "include"
