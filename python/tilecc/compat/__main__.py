"""`python -m tilecc.compat SCRIPT | -m MODULE`: runs a TileLang program on tilecc."""

from __future__ import annotations

import os
import runpy
import sys

_USAGE = """usage: python -m tilecc.compat SCRIPT [ARGUMENT ...]
       python -m tilecc.compat -m MODULE [ARGUMENT ...]

Runs a Python program with tilecc in place of tilelang."""


def main(arguments: list[str]) -> int:
    """Returns the exit status, unless the program sets its own."""
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    if len(arguments) >= 2 and arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        return 0
    if not arguments or arguments[0].startswith("-"):
        print(_USAGE, file=sys.stderr)
        return 2
    if not os.path.exists(arguments[0]):
        print(f"tilecc.compat: there is no file '{arguments[0]}'", file=sys.stderr)
        return 2
    sys.argv = arguments
    sys.path[0] = os.path.dirname(os.path.realpath(arguments[0]))
    runpy.run_path(os.path.abspath(arguments[0]), run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
