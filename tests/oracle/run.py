"""Holds many random programs to what plain Python makes of them, on all cores, and shrinks the failures.

python tests/oracle/run.py --count 20000
ACCEPT_GPU=1 python tests/oracle/run.py --count 2000
python tests/oracle/run.py --first 1234 --count 1 --show
"""

import pathlib
import sys

sys.path += [str(pathlib.Path(__file__).parent.parent / folder) for folder in ("random", "acceptance")]

import campaign
from judge import run_case
from whole_kernels import generate

if __name__ == "__main__":
    sys.exit(campaign.main(__doc__, generate, run_case, missed=lambda paths, targets: []))
