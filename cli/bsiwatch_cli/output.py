"""Results on standard output, and progress on standard error."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


def show(as_json: bool, fields: Mapping[str, object], *lines: str) -> None:
    print(json.dumps(fields, indent=2) if as_json else "\n".join(lines))


def show_report(as_json: bool, folder: Path, lines: list[str]) -> None:
    from bsiwatch.scoring.bundle import REPORT, REPORT_PAGE

    report = json.loads((folder / REPORT).read_bytes())
    test = report["test"]
    names = ("auroc", "auprc", "calibration_slope")
    show(
        as_json,
        report,
        *lines,
        *report["notes"],
        f"{report['model']} on {test['patients']:,} test patients, for: {report['outcome']}",
        *(f"  {name} {test[name]}, 95% interval {test.get(f'{name}_interval')}" for name in names),
        *(
            "It fails the behaviour check, so it cannot go live. "
            f"{finding['name']}: {finding['summary']}"
            for finding in report["behaviour"]["findings"]
            if not finding["passed"]
        ),
        f"Read {folder / REPORT_PAGE} before using it.",
    )


def reason_lines(heading: str, counts: Mapping[str, int], limit: int = 20) -> list[str]:
    if not counts:
        return []
    commonest = sorted(counts.items(), key=lambda item: -item[1])
    lines = [f"{heading}: {sum(counts.values()):,}"]
    lines += [f"  {count:>9,}  {reason}" for reason, count in commonest[:limit]]
    if len(commonest) > limit:
        lines.append(f"  and {len(commonest) - limit:,} more reasons, which --json lists")
    return lines


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show progress, and yield a function that takes how much more is done.

    Off a terminal, it prints a line for each tenth.
    """
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True)) as bar:
            task = bar.add_task(label, total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    done = 0
    step = max(total // 10, 1) if total else 100_000

    started = time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done
        done += amount
        if done // step > (done - amount) // step and time.monotonic() - started > 0.5:
            print(f"{label}: {done:,}" + (f" of {total:,}" if total else ""), file=sys.stderr)

    yield advance
