"""Does the work in forked processes, so that a kernel that faults or hangs costs only its own row.

The parent never starts CUDA, as a process that has cannot fork one that uses it.
"""

import multiprocessing
import os
import time
import traceback

from contest import describe
from section import Skipped

FORK = multiprocessing.get_context("fork")
CORES = len(os.sched_getaffinity(0))


def _serve(jobs, pipe):
    for job, _ in jobs:
        try:
            pipe.send((job(), None))
        except Exception as error:
            if not isinstance(error, Skipped):
                traceback.print_exc()
            pipe.send((None, describe(error)))
            return


def _receive(pipe, seconds):
    try:
        return pipe.recv() if pipe.poll(seconds) else (None, f"it ran past {seconds} s")
    except EOFError:
        return None, "its process died"


def outcomes(jobs):
    """Yields (result, error) for each (function, seconds allowed). A new worker takes over after an error."""
    jobs = list(jobs)
    while jobs:
        ours, theirs = FORK.Pipe(duplex=False)
        worker = FORK.Process(target=_serve, args=(jobs, theirs))
        worker.start()
        theirs.close()
        try:
            error = None
            while jobs and error is None:
                result, error = _receive(ours, seconds=jobs.pop(0)[1])
                yield result, error
        finally:
            worker.kill()
            worker.join(10)


def _compile_share(work):
    for contest, entrant in work:
        try:
            entrant.compile_ahead(lambda: contest.make_tensors("meta"))
        except Exception:
            continue  # it fails again when the contest is held, and is reported there


def compile_ahead(contests, seconds_allowed=600):
    """Fills the compilers' disk caches, on every core."""
    work = [(contest, entrant) for contest in contests for entrant in contest.entrants if entrant.compile_ahead]
    work.sort(key=lambda pair: type(pair[1]).__name__)
    workers = [FORK.Process(target=_compile_share, args=(work[first::CORES],)) for first in range(CORES)]
    for worker in workers:
        worker.start()
    deadline = time.monotonic() + seconds_allowed
    for worker in workers:
        worker.join(max(deadline - time.monotonic(), 0))
        worker.kill()
