"""Reads what a program's process recorded, and counts results by cause.

Statuses: passed; compiled (with no device, where nothing can be checked); skipped; refused (tilecc said why); wrong
(the program's check failed); error (any other exception); crashed; timeout; not run.
"""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

Result = dict[str, Any]

# Some programs print a failed check rather than raise it, and some print a warning on every run.
_COMPLAINT = re.compile(r"❌|✗|match: False|\b(?:FAIL|FAILED|[Cc]heck failed|[Tt]est failed)\b")
_DOUBT = re.compile(r"[Mm]ismatch|WARNING: .* Error|\bnan\b")
_WORST_FIRST = ("crashed", "wrong", "refused", "error", "timeout", "passed", "compiled", "skipped")


def is_good(result: Result) -> bool:
    """Whether nothing went wrong."""
    return result["status"] in ("passed", "compiled", "skipped")


def read(program: str, folder: Path, ending: str, seconds: float) -> list[Result]:
    """One result for a script, or one for each test function. `ending` is "timeout", a signal's name or empty."""
    output = (folder / "output").read_text(errors="replace") if (folder / "output").exists() else ""
    cases: dict[str, Result] = {}
    case = ""
    for text in (folder / "events").read_text().splitlines():
        event = json.loads(text) if text.endswith("}") else {}
        case = event.pop("case", case)
        result = cases.setdefault(case, {"kernels": 0, "launched": 0, "checks": 0, "finished": False})
        _merge(result, event)
    if len(cases) > 1 and is_good({"status": "passed", **cases.get("", {})}):
        cases.pop("", None)
    results = []
    for name, result in (cases or {"": {"finished": False}}).items():
        if not result.pop("finished") and is_good({"status": "passed", **result}):
            result["status"] = "timeout" if ending == "timeout" else "crashed"
            result["cause"] = f"{ending or 'exited'} while {result.get('doing', 'starting')}"
        if result["status"] == "passed" and (cause := _unraised_failure(result, "" if name else output)):
            result.update(status="wrong", cause=cause[:300])
        result.pop("doing", None)
        results.append(
            {"program": program, "case": name, **result, "seconds": round(seconds, 1), "output": output[-1500:]}
        )
    return results


def _unraised_failure(result: Result, output: str) -> str:
    """The evaluator settles what the program leaves open."""
    verdicts = result.get("evaluator", [])
    is_vouched_for = verdicts and all(verdict.startswith("agrees") for verdict in verdicts)
    for text in output.splitlines():
        if _COMPLAINT.search(text) or (_DOUBT.search(text) and not is_vouched_for):
            return f"it printed {text.strip()!r}"
    differences = [verdict for verdict in verdicts if verdict.startswith("differs")]
    return f"the evaluator {differences[0]}" if differences and not result["checks"] else ""


def _merge(result: Result, event: Result) -> None:
    for key in ("evaluator", "notes"):
        if key in event:
            result.setdefault(key, []).append(event.pop(key))
    if "count" in event:
        result[event.pop("count")] += 1
    if "status" in event and _WORST_FIRST.index(event["status"]) >= _WORST_FIRST.index(result.get("status", "skipped")):
        event = {"finished": event["finished"], "status": result.get("status", "skipped")}
    result.update(event)


def line(result: Result) -> str:
    """A result in brief."""
    name = "::".join(filter(None, (result["program"].partition("::")[0], result.get("case"))))
    counts = f"{result.get('kernels', 0)} kernels, {result.get('seconds', 0)} s"
    verdicts = Counter(verdict.split()[0].rstrip(":") for verdict in result.get("evaluator", ()))
    counts += "".join(f", evaluator {verdict} {count}" for verdict, count in verdicts.items())
    return f"{result['status']:9}{name} ({counts}) {result.get('cause', '')[:200]}".rstrip()


def _kind(cause: str) -> str:
    """The cause without what is particular to one program."""
    if "T." not in cause and "module" not in cause:
        cause = re.sub(r"'[^']*'", "'…'", cause)
    return re.sub(r"(?<![A-Za-z_\d])-?\d[\d.e+-]*", "N", cause)[:140]


def summary(results: list[Result]) -> str:
    """The causes of failure, commonest first, and the count of each status."""
    causes = defaultdict(list)
    for result in results:
        if not is_good(result):
            causes[result["status"], _kind(result.get("cause", ""))].append(Path(result["program"].split("::")[0]).name)
    lines = [""]
    for (status, cause), programs in sorted(causes.items(), key=lambda item: -len(item[1])):
        lines.append(f"{len(programs):4} {status}: {cause}\n       {', '.join(programs[:4])}")
    statuses = Counter(result["status"] for result in results)
    lines.append(f"{len(results)} results: " + ", ".join(f"{count} {name}" for name, count in statuses.most_common()))
    return "\n".join(lines)
