"""Runs TileLang programs on tilecc, each with its own checks, and tallies the causes of failure.

A program is one of:
  script.py [ARGUMENT ...]      run as __main__
  script.py::CODE               imported, after which CODE runs in it, such as main(batch=1)
  test_x.py [PYTEST OPTION ...] run by pytest; each test function counts as one result
  test_x.py::FUNCTION           just that function
A folder stands for the scripts and tests in it that can be run, and a .txt file lists programs, one to a line.
A listed path starts with its project's folder, from which it may import.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from pathlib import Path

from program_runner import jobs, pool, tally

_DEVICES = """gpu: run as written. sim: on host tensors in the simulator, which needs small sizes. none: compile and
assemble every kernel and check its arguments, but launch nothing and skip the program's checks"""


def parse_arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs="+", help="scripts, tests, folders or lists")
    parser.add_argument("--root", type=Path, default=Path(), help="the folder that the paths in lists start from")
    parser.add_argument("--path", action="append", default=[], help="a folder to import from; may be repeated")
    parser.add_argument("--device", choices=["gpu", "sim", "none"], default="gpu", help=_DEVICES)
    parser.add_argument("--only", default="", help="a regular expression that the programs to run must match")
    parser.add_argument(
        "--again", type=Path, help="earlier results: run only what did not pass there, and keep the rest"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="programs to run at once")
    parser.add_argument("--limit", type=float, default=60, help="seconds for each program")
    parser.add_argument("--budget", type=float, default=float("inf"), help="seconds for all of them")
    parser.add_argument("--sample", type=int, default=3, help="parameter sets for each test function; 0 for all")
    parser.add_argument("--configs", type=int, default=2, help="configurations for each autotuned kernel; 0 for all")
    parser.add_argument(
        "--evaluate", type=int, default=0, metavar="N", help="compare N kernels of each name with the evaluator"
    )
    parser.add_argument("--no-ptxas", action="store_true", help="do not assemble each kernel as soon as it is compiled")
    parser.add_argument("--json", type=Path, help="where to write the results")
    parser.add_argument("--keep", type=Path, help="a folder for each program's output, and the source of its kernels")
    return parser.parse_args()


def main() -> int:
    """Returns 0 if everything passed."""
    options = parse_arguments()
    listed = jobs.find(options.programs, options.root)
    chosen = [job for name, job in listed.items() if re.search(options.only, name)]
    earlier = json.loads(options.again.read_text())["results"] if options.again else []
    earlier = [result for result in earlier if result["program"] in listed]
    settled = {result["program"] for result in earlier} - {r["program"] for r in earlier if not tally.is_good(r)}
    chosen = [job for job in chosen if job.name not in settled]
    results = [result for result in earlier if result["program"] not in {job.name for job in chosen}]
    for finished in pool.run(chosen, options):
        results += finished
        for result in finished:
            print(tally.line(result), flush=True)
        if options.json:
            options.json.write_text(json.dumps({"device": options.device, "results": results}, indent=1))
    print(tally.summary(results))
    return 0 if all(map(tally.is_good, results)) else 1


if __name__ == "__main__":
    sys.exit(main())
