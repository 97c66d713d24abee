"""Results go to standard output; progress goes to standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from forewarn.progress import Progress, log_progress

if TYPE_CHECKING:
    from rich.progress import TaskID
    from rich.table import Table

type Parts = Iterator[str | Table]


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> Table:
    from rich import box
    from rich.table import Table

    drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for i, name in enumerate(header):
        drawn.add_column(name, justify="left" if i < text_columns else "right", overflow="fold")
    for row in rows:
        drawn.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    return drawn


def emit[Result](
    result: Result, render: Callable[[Result], Iterable[str | Table]], json: bool, without: str = ""
) -> None:
    if json:
        from pydantic_core import to_json

        print(
            to_json(result, indent=2, exclude={without} if without else None, fallback=lambda t: t.to_dicts()).decode()
        )
        return
    from rich.console import Console

    # Identifiers and file names are text, never markup.
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160)
    for part in render(result):
        console.print(part, soft_wrap=isinstance(part, str))


@contextmanager
def working() -> Iterator[Progress]:
    """Bars on a terminal and an occasional line in a log. Whatever libraries print is kept off standard output."""
    with redirect_stdout(sys.stderr):
        if not sys.stderr.isatty():
            yield log_progress()
            return
        from rich import progress as rich
        from rich.console import Console

        columns = ("{task.description}", rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeRemainingColumn())
        with rich.Progress(*columns, console=Console(stderr=True), transient=True) as bars:
            tasks: dict[str, TaskID] = {}

            def report(step: str, done: int, total: int) -> None:
                if step not in tasks:
                    tasks[step] = bars.add_task(step)
                bars.update(tasks[step], completed=done, total=total)

            yield report
