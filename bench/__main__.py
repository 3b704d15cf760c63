"""Compare gpuforest with other libraries, or render saved results.

suites:
  default   fit, prediction, memory and accuracy at 200,000 × 28, in a few minutes
  cpu       every CPU target, in about 20 minutes on two cores
  accuracy  test errors on real tables; the peers' are kept for the next run
  gpu       stages: check, profile, speed, tests, memory, equality, array_api
            with --emulated, and no GPU: equality, counts, host
            to rehearse with no GPU: python -m tests.standin -m bench gpu --scale 1e-5
  report    Markdown tables and a chart, from one or more results files

The exit status is 1 if gpuforest fails to run a case, or fails a test or an equality
check. A missed speed target is only reported.
"""

import argparse
import functools
import math
import os
import re
import shlex
import sys
import time
from dataclasses import replace
from pathlib import Path

from bench import report, results, runner
from bench.cases import Case, Options
from bench.contenders import CONTENDERS
from bench.suites import SUITES
from bench.worker import Worker
from gpuforest.kernels.host import count_threads
from tests import standin

GPU_MINUTES = 7.5
REHEARSAL_SECONDS = 3600  # For a case.


def _positive(kind: type, text: str) -> float:
    if not 0 < (value := kind(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    count, number = (functools.partial(_positive, kind) for kind in (int, float))
    add = parser.add_argument
    suites = ("default", "cpu", "accuracy", "gpu", "report")
    add("suite", nargs="?", default="default", choices=suites)
    add("files", nargs="*", type=Path, help="for report: results, oldest first")
    add("--case", nargs="+", metavar="REGEX", help="only these group/name matches")
    add("--stage", nargs="+", metavar="GROUP", help="only these groups, in this order")
    add("--contender", nargs="+", choices=CONTENDERS, metavar="NAME", help="only these")
    add("--list", action="store_true", help="list the cases and their contenders")
    add(
        "--scale", type=number, default=1.0, help="multiplies rows; below 1, cuts trees"
    )
    add("--threads", type=count, default=count_threads(None), help="for everyone")
    add("--repeats", type=count, default=5, help="the most runs behind a median")
    add("--minutes", type=number, help=f"stop by then (gpu: {GPU_MINUTES})")
    add("--data", type=Path, metavar="FOLDER", help="holds real tables as NAME.csv.gz")
    add("--emulated", action="store_true", help="for gpu: small, in the emulator")
    add("--cache", type=Path, default=Options.cache, help="keeps the peers' errors")
    add("--output", type=Path, help="JSON to merge into (bench-SUITE.json)")
    add("--chart", type=Path, help="for report: the PNG or SVG to draw")
    return parser


def _report(arguments: argparse.Namespace) -> None:
    merged = functools.reduce(results.merge, map(results.read, arguments.files))
    print(report.markdown(merged), end="")
    if arguments.output:
        results.write(merged, arguments.output)
    if arguments.chart:
        from bench.chart import draw

        draw(merged, arguments.chart)


def _plan(
    arguments: argparse.Namespace, suite: str, cases: list[Case], gpu: str | None
) -> tuple[Options, list[tuple[Case, list[str]]], set[str]]:
    """Give the options, each case that can run with its contenders, and the absent."""
    options = Options(arguments.threads, arguments.repeats, "cpu", arguments.data)
    devices = {"gpu": "cuda", results.REHEARSAL: "cuda", "emulated": "emulated"}
    options = replace(options, device=devices.get(suite, "cpu"), cache=arguments.cache)
    plan, absent = [], set()
    for case in cases:
        wanted = [n for n in case.contenders if n in (arguments.contender or [n])]
        names = [name for name in wanted if runner.is_present(name, gpu, suite)]
        absent |= set(wanted) - set(names)
        if missing := runner.missing_for(case, options):
            absent.add(missing)
        elif names:
            plan.append((case, names))
    return options, plan, absent


def main(words: list[str]) -> int:
    start, parser = time.monotonic(), _parser()
    arguments = parser.parse_args(words)
    if (arguments.suite == "report") != bool(arguments.files):
        parser.error("report needs results files, and the suites take none")
    if arguments.emulated and arguments.suite != "gpu":
        parser.error("--emulated goes with the gpu suite")
    if arguments.chart and arguments.suite != "report":
        parser.error("--chart goes with report")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder")
    if arguments.suite == "report":
        _report(arguments)
        return 0

    suite = "emulated" if arguments.emulated else arguments.suite
    groups = dict.fromkeys(case.group for case in SUITES[suite])
    if unknown := set(arguments.stage or ()) - groups.keys():
        parser.error(f"no stage {', '.join(unknown)}; choose from {', '.join(groups)}")
    cases = [
        case.scaled(arguments.scale)
        for group in arguments.stage or groups
        for case in SUITES[suite]
        if case.group == group
        and any(re.search(pattern, case.key) for pattern in arguments.case or [""])
        and set(case.contenders) & set(arguments.contender or CONTENDERS)
    ]
    if not cases:
        parser.error("no case matches; see --list")
    if arguments.list:
        for case in cases:
            print(f"{case.key}: {', '.join(case.contenders)}")
        return 0

    # Paths say nothing about a result, and would go wherever it is published.
    shown = [Path(word).name if Path(word).is_absolute() else word for word in words]
    command = f"python -m bench {shlex.join(shown)}".strip()
    if suite == "gpu" and standin.is_active():
        suite = results.REHEARSAL
        cases = [replace(case, limit_seconds=REHEARSAL_SECONDS) for case in cases]
    minutes = arguments.minutes or (GPU_MINUTES if suite == "gpu" else math.inf)
    with Worker() as worker:  # Keeps a CUDA context out of this process.
        uses_gpu = suite in ("default", "gpu", results.REHEARSAL)
        gpu = worker.call(results.describe_gpu) if uses_gpu else None
        if suite == "gpu" and gpu is None:
            parser.error("no usable GPU was found; `gpu --emulated` needs none")
        options, plan, absent = _plan(arguments, suite, cases, gpu)
        run = results.describe_run(
            gpu,
            id=os.urandom(4).hex(),
            suite=suite,
            command=command,
            threads=options.threads,
            scale=arguments.scale,
            absent=sorted(absent),
        )
        output = arguments.output or Path(f"bench-{suite}.json")
        deadline = start + 60 * minutes
        return int(runner.run_cases(worker, plan, options, run, output, deadline) > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
