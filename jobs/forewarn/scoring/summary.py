"""What a run reports: counts, and nothing that identifies a patient."""

from datetime import datetime

from pydantic import computed_field

from forewarn_schemas.documents import Strict
from forewarn_schemas.statuses import Mode, Status


class RunSummary(Strict):
    run_id: str
    mode: Mode
    model_version: str
    notice: str | None
    hour: datetime
    reconciled: bool
    considered: int
    changes: dict[str, int]  # the statuses that this run stored
    waiting: int
    set_aside: dict[str, dict[str, int]]
    unmapped_observations: int
    stale_feeds: list[str]
    approximate: bool
    challengers: dict[str, str] = {}  # by version, how each one's run went
    published: dict[str, int] = {}  # by output, the scores that it lacked
    discovered: bool = False  # whether the exams were found in the images

    @computed_field  # type: ignore[prop-decorator]
    @property
    def message(self) -> str:
        live = self.mode is Mode.LIVE
        if self.changes:
            counts = (f"{self.count(status):,} {status}" for status in Status if self.count(status))
            text = f"{', '.join(counts)}."
        else:
            text = "A quiet hour: no new exams to score." if live else "No exams in this range are left to score."
            text += f" {self.waiting:,} still waiting." if self.waiting else ""
        text += "".join(f" Challenger {version}: {outcome}" for version, outcome in self.challengers.items())
        return f"{self.hour:%Y-%m-%d %H:%M} UTC: {text}" if live else f"Backfill: {text}"

    def count(self, status: Status) -> int:
        return sum(count for name, count in self.changes.items() if name.partition(":")[0] == status)
