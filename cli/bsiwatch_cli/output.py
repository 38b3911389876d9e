"""Results on standard output, and progress on standard error."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

_REASONS_SHOWN = 20


def show(as_json: bool, fields: Mapping[str, object], *lines: str) -> None:
    print(json.dumps(fields, indent=2) if as_json else "\n".join(lines))


def reason_lines(heading: str, counts: Mapping[str, int]) -> list[str]:
    if not counts:
        return []
    commonest = sorted(counts.items(), key=lambda item: -item[1])
    lines = [f"{heading}: {sum(counts.values()):,}"]
    lines += [f"  {count:>9,}  {reason}" for reason, count in commonest[:_REASONS_SHOWN]]
    if len(commonest) > _REASONS_SHOWN:
        lines.append(f"  and {len(commonest) - _REASONS_SHOWN:,} more reasons, which --json lists")
    return lines


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes how much more is done. In a log, it is a line each tenth."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True)) as bar:
            task = bar.add_task(label, total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    done, step = 0, max(total // 10, 1) if total else 100_000

    def advance(amount: int) -> None:
        nonlocal done
        done += amount
        if done // step > (done - amount) // step:
            print(f"{label}: {done:,}" + (f" of {total:,}" if total else ""), file=sys.stderr)

    yield advance
