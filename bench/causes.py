"""Tabulates who names the cause of each faulty program, and how soon. Run it through `scripts/bench --causes`."""

import argparse
import importlib.metadata
import os
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE / "comparison"), str(HERE.parent / "tests" / "e2e")]

from answers import SECTIONS, Answer  # noqa: E402
from trial import TOOLS, Verdict, Verdicts, run_trials  # noqa: E402


def cell(answer: Answer, verdict: Verdict) -> str:
    if verdict.seconds is None:
        return "exits 0" if verdict.was_silent else "nothing"
    named = "**all**" if verdict.named == answer.asked else ", ".join(verdict.named)
    return f"{named} {verdict.seconds:.1f} s"


def table(title: str, answers: list[Answer], tools: list[str], verdicts: Verdicts) -> str:
    rows = [[title, "To name", *tools], ["---"] * (len(tools) + 2)]
    for answer in answers:
        cells = [cell(answer, verdicts[answer.name, tool]) for tool in tools]
        rows.append([f"`{answer.name}`" + " †" * answer.uses_gpu, ", ".join(answer.asked), *cells])
    totals = [sum(verdicts[answer.name, tool].named == answer.asked for answer in answers) for tool in tools]
    rows.append(["All named", "", *(f"{total} of {len(answers)}" for total in totals)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main(arguments: list[str]) -> None:
    known = [answer.name for answers in SECTIONS.values() for answer in answers]
    parser = argparse.ArgumentParser(prog="scripts/bench --causes", description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help="the default is all of them")
    parser.add_argument("--tool", action="append", choices=list(TOOLS), help="the default is all of them")
    parser.add_argument("--keep", type=Path, metavar="NEW_DIRECTORY", help="keep each job's output, as judged.txt")
    options = parser.parse_args(arguments)
    if unknown := set(options.programs) - set(known):
        parser.error(f"no such program: {', '.join(sorted(unknown))}. There are: {', '.join(known)}")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists already")
    has_standins = os.environ.get("STANDIN_LIB") != ""
    sections = {
        title: [a for a in answers if a.name in (options.programs or known) and (has_standins or not a.uses_gpu)]
        for title, answers in SECTIONS.items()
    }
    tools = options.tool or list(TOOLS)
    with tempfile.TemporaryDirectory() as scratch:
        directory = (options.keep or Path(scratch)).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        verdicts = run_trials([answer for answers in sections.values() for answer in answers], tools, directory)
    for title, answers in sections.items():
        if answers:
            print(table(title, answers, tools, verdicts))
    print(f"PyTorch {importlib.metadata.version('torch')}, {os.cpu_count()} cores, load {os.getloadavg()[1]:.1f}.")
    print("† Over the stand-ins for CUDA and NCCL, and not on a GPU.")


if __name__ == "__main__":
    main(sys.argv[1:])
