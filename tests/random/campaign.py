"""Runs many random programs on all cores, shrinks the failures, and counts the lowering paths that were taken.

python tests/random/campaign.py --count 20000
ACCEPT_GPU=1 python tests/random/campaign.py --count 2000
python tests/random/campaign.py --first 1234 --count 1 --show
"""

import argparse
import collections
import concurrent.futures
import multiprocessing
import os
import pathlib
import queue
import resource
import sys

import tqdm
from choices import Choices, shrink
from kernels import TARGETS, generate
from trial import GPU_TARGETS, ON_GPU, Verdict, missed, run_case

LONG_RUN = 2000  # programs, from which on every lowering path must be taken
MOST_MEMORY = (6 if ON_GPU else 2) << 30  # for a worker, so that a pass that never ends fails as one program


def serve(connection):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    while True:
        try:
            judge, *request = connection.recv()
            connection.send(judge(*request))
        except (EOFError, KeyboardInterrupt):
            return


def judge_seed(judge, generate, targets, seed, *options):
    """Runs in a worker, so that writing the programs is shared out too."""
    return judge(generate(Choices.seeded(seed), targets), seed % 3, *options)


class Worker:
    """A process that runs cases. It is replaced when it crashes or hangs, or has spoiled its CUDA context."""

    def __init__(self, patience):
        self.patience = patience
        self.process = None

    def run(self, *request):
        if not self.process:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(theirs,), daemon=True)
            self.process.start()
            theirs.close()
        try:
            self.connection.send(request)
            has_ended = self.connection.poll(self.patience)
            verdict = self.connection.recv() if has_ended else Verdict("hang", f"no result in {self.patience} seconds")
        except (EOFError, ConnectionError):
            self.process.join()
            verdict = Verdict("crash", f"the process ended with status {self.process.exitcode}")
        if verdict.kind in ("hang", "crash") or (ON_GPU and verdict.kind.startswith("run")):
            self.process.kill()
            self.process = None
        return verdict


class Campaign:
    def __init__(self, settings, generate, judge):
        self.settings, self.generate, self.judge = settings, generate, judge
        self.workers = queue.SimpleQueue()
        for _ in range(settings.jobs):
            self.workers.put(Worker(settings.patience))

    def render(self, choices):
        return self.generate(choices, self.settings.targets)

    def ask(self, *request):
        worker = self.workers.get()
        try:
            return worker.run(*request, self.settings.assemble)
        finally:
            self.workers.put(worker)

    def run(self, case, seed):
        return self.ask(self.judge, case, seed % 3)

    def try_seed(self, seed):
        return self.ask(judge_seed, self.judge, self.generate, self.settings.targets, seed)

    def report(self, seed, kind):
        """The smallest program found that fails as that seed does, as a file that `tilecc run --check` takes."""
        choices = Choices.seeded(seed)
        self.render(choices)
        attempts = min(self.settings.attempts, 10) if kind == "hang" else self.settings.attempts
        case = self.render(shrink(choices, self.render, lambda case: self.run(case, seed).kind == kind, attempts))
        remarks = [f"Seed {seed}", *self.run(case, seed).message.splitlines()]
        return "".join(f"# {line}\n" for line in remarks) + case.as_file()


def read_settings(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count(), 8 if ON_GPU else 256))
    parser.add_argument("--targets", nargs="+", default=GPU_TARGETS if ON_GPU else TARGETS)
    parser.add_argument("--patience", type=int, default=60, help="seconds after which a program counts as hung")
    parser.add_argument("--examples", type=int, default=1, help="how many failures of each kind to shrink")
    parser.add_argument("--attempts", type=int, default=600, help="programs to try while shrinking one")
    parser.add_argument("--out", type=pathlib.Path, help="a folder for the shrunk programs")
    parser.add_argument("--assemble", action="store_true", help="also fail if ptxas refuses or loses performance")
    parser.add_argument("--show", action="store_true", help="print each program before running it")
    return parser.parse_args()


def main(description=__doc__, generate=generate, judge=run_case, missed=missed):
    settings = read_settings(description)
    os.environ["TILECC_CHECK_PASSES"] = "1"
    campaign = Campaign(settings, generate, judge)
    seeds = range(settings.first, settings.first + settings.count)
    for seed in seeds if settings.show else ():
        print(campaign.render(Choices.seeded(seed)).text)
    paths, failures = collections.Counter(), collections.defaultdict(list)
    with concurrent.futures.ThreadPoolExecutor(settings.jobs) as pool:
        verdicts = tqdm.tqdm(pool.map(campaign.try_seed, seeds), total=len(seeds), unit="program", disable=None)
        for seed, verdict in zip(seeds, verdicts, strict=True):
            paths.update(verdict.paths)
            if verdict.kind:
                failures[verdict.kind].append(seed)
                tqdm.tqdm.write(f"seed {seed}: {verdict.kind}")
        for path, count in sorted(paths.items()):
            print(f"{count:7} {path}")
        untaken = missed(paths, settings.targets) if len(seeds) >= LONG_RUN else []
        for path in untaken:
            print(f"  never {path}")
        print(f"{len(seeds)} programs, {sum(map(len, failures.values()))} failures")
        for kind, failed in failures.items():
            print(f"{len(failed):7} {kind} (seeds {', '.join(map(str, failed[:8]))})", flush=True)
        examples = [(seed, kind) for kind, failed in failures.items() for seed in failed[: settings.examples]]
        for (seed, _), text in zip(
            examples, pool.map(lambda example: campaign.report(*example), examples), strict=True
        ):
            print(f"\n{text}", flush=True)
            if settings.out:
                settings.out.mkdir(parents=True, exist_ok=True)
                (settings.out / f"seed{seed}.tile").write_text(text)
    return 1 if failures or untaken else 0


if __name__ == "__main__":
    sys.exit(main())
