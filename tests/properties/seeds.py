"""Runs a property over any number of seeds, on all cores, from the command line."""

import argparse
import concurrent.futures
import multiprocessing
import os
import sys
import warnings


def _attempt(check, seed):
    warnings.simplefilter("ignore")
    try:
        check(seed)
    except Exception as error:
        return f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return None


def main(check):
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    with concurrent.futures.ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        failures = [each for each in pool.map(_attempt, [check] * len(seeds), seeds, chunksize=20) if each]
    print(*failures[:40], f"{len(seeds)} cases, {len(failures)} failed", sep="\n")
    sys.exit(bool(failures))
