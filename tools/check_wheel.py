"""Builds the wheel into dist/, and tries it and an install from git, each in an empty environment."""

import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
import venv

ROOT = pathlib.Path(__file__).resolve().parent.parent
LARGEST_WHEEL = 3_000_000


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def build_wheel():
    for old in ROOT.glob("dist/tilecc-*.whl"):
        old.unlink()
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", ROOT / "dist", ROOT)
    (wheel,) = ROOT.glob("dist/tilecc-*.whl")
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.2f} MB")
    if wheel.stat().st_size > LARGEST_WHEEL:
        sys.exit("the wheel is too large")
    return wheel


def try_install(requirement):
    """Runs the command on the GEMM example, and the README's first Python example."""
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        venv.create(folder / "env", with_pip=True)
        programs = folder / "env" / "bin"
        run(
            programs / "python",
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
            requirement,
            cwd=folder,
        )
        shutil.copy(ROOT / "examples" / "gemm.tile", folder)
        (folder / "example.py").write_text(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1])
        bare = {"PATH": str(programs), "HOME": name, "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
        run("tilecc", "run", "gemm.tile", "--check", cwd=folder, env=bare)
        run("python", "example.py", cwd=folder, env=bare)
    print(f"{requirement} works")


if __name__ == "__main__":
    try_install(build_wheel())
    try_install(f"git+{ROOT.as_uri()}")
