"""Runs measurements in fresh processes."""

import json
import os
import statistics
import subprocess
import sys

PYTHON = sys.executable


def output_of(*command, **variables):
    """What the command prints. Python may keep byte code, as it does in an installed package."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | variables
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError((done.stderr.strip().splitlines() or [f"{command[0]} failed"])[-1])
    return done.stdout


def figure_from(*command, **variables):
    """The JSON on the last line that the command prints."""
    return json.loads(output_of(*command, **variables).splitlines()[-1])


def medians(measures, rounds):
    """Each function's median result. They take turns, after a round that only warms the file cache."""
    results = [{name: measure() for name, measure in measures.items()} for _ in range(rounds + 1)][1:]
    return {name: statistics.median(result[name] for result in results) for name in measures}
