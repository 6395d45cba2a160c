"""Builds the fuzzers with clang, ASan and UBSan, gives each a corpus to start from, and runs them in turn.

    python tests/fuzz/fuzz.py --seconds 600 tile ptx npy

The corpora grow under build/fuzz from run to run, and an input that fails is left there too.
"""

import argparse
import io
import pathlib
import re
import subprocess
import sys

import numpy as np

import tilecc
import tilecc.language as T
from tilecc import reference

ROOT = pathlib.Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "fuzz"
sys.path.append(str(ROOT / "tests" / "random"))

from choices import Choices  # noqa: E402
from kernels import generate  # noqa: E402


def random_cases():
    return sorted((generate(Choices.seeded(seed)) for seed in range(200)), key=lambda case: len(case.text))[:60]


def tile_samples():
    files = [*ROOT.glob("examples/*.tile"), *ROOT.glob("tests/parse/*.tile")]
    return [path.read_bytes() for path in files] + [case.text.encode() for case in random_cases()]


def ptx_samples():
    kernels = [tilecc.compile(reference.parse(case.text), target=case.target) for case in random_cases()]
    return [kernel.get_kernel_source().encode() for kernel in kernels]


def npy_samples():
    samples = []
    for version in ((1, 0), (2, 0), (3, 0)):
        for array in (np.ones((2, 3), ">f4").T, np.arange(4, dtype="u2"), np.zeros((0, 2), bool), np.float16(1)):
            np.lib.format.write_array(file := io.BytesIO(), np.asarray(array), version)
            samples.append(file.getvalue())
    return samples


SAMPLES = {"tile": tile_samples, "ptx": ptx_samples, "npy": npy_samples}


def fuzz(name, seconds):
    corpus, dictionary = BUILD / f"{name}_corpus", BUILD / f"{name}.dict"
    corpus.mkdir(exist_ok=True)
    samples = SAMPLES[name]()
    for number, sample in enumerate(samples):
        (corpus / f"sample{number}").write_bytes(sample)
    words = {word.decode() for sample in samples for word in re.findall(rb"\.?[A-Za-z_]{2,24}\d*", sample)}
    words |= {f"T.{word}(" for word in dir(T)} if name == "tile" else set()
    dictionary.write_text("".join(f'"{word}"\n' for word in sorted(words)))
    limits = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=60", "-rss_limit_mb=4096"]
    return subprocess.run([BUILD / f"fuzz_{name}", corpus, f"-dict={dictionary}", *limits], cwd=BUILD).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("formats", nargs="*", default=list(SAMPLES))
    parser.add_argument("--seconds", type=int, default=60, help="for each format")
    settings = parser.parse_args()
    subprocess.run(["cmake", "-S", ROOT / "tests" / "fuzz", "-B", BUILD, "-DCMAKE_C_COMPILER=clang"], check=True)
    targets = [f"fuzz_{name}" for name in settings.formats]
    subprocess.run(["cmake", "--build", BUILD, "--parallel", "2", "--target", *targets], check=True)
    return any(fuzz(name, settings.seconds) for name in settings.formats)


if __name__ == "__main__":
    sys.exit(main())
