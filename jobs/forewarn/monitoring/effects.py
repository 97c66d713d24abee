"""How much a change moves the scores: the affected exams are scored again with the change undone."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from forewarn.monitoring.figures import Alert, Group
from forewarn.monitoring.monitor import Finding
from forewarn.tabular import matrix
from forewarn_models.bundle import Bundle
from forewarn_models.ensemble import Ensemble, fuse, image_columns
from forewarn_models.fusion import Floats, expit, logit
from forewarn_models.statistics.ranking import count_below
from forewarn_schemas.variables import Variable, feature_names

_MOST_EXAMS = 2000


class Effects:
    def __init__(
        self,
        bundle: Bundle,
        dictionary: Mapping[str, Variable],
        reference: pl.DataFrame,
        exams: pl.DataFrame,
        frame: pl.DataFrame,
    ) -> None:
        """`frame` is the signal frame of `exams`."""
        self._manifest, self._dictionary, self._exams, self._frame = bundle.manifest, dictionary, exams, frame
        self._clinical = Ensemble(bundle.path, bundle.manifest, 1).clinical
        self._reference = reference.drop_nulls("outputs")
        self._risk = f"risk_{bundle.manifest.recipe.main_target.name}"

    def _images(self, rows: pl.DataFrame) -> dict[str, Floats]:
        return {name: matrix(rows, "outputs", names) for name, names in image_columns(self._manifest.recipe).items()}

    def of(self, alert: Alert, finding: Finding) -> float | None:
        """The mean absolute change in the main risk. An exam that goes without a score counts as the usual risk."""
        if finding.affected is None or self._reference.is_empty():
            return None
        affected, usual = (
            finding.affected[-_MOST_EXAMS:],
            float(matrix(self._reference, "outputs", [self._risk]).mean()),
        )
        if alert.variable in ("quarantine", "exclusions"):
            scored, before = ((side.values == "none").to_numpy().mean() for side in (affected, finding.reference))
            return round(max(0, before - scored) * usual, 4)
        if alert.group not in (Group.VARIABLES, Group.SCORES, Group.IMAGES, Group.HEADERS):
            return None
        rows = self._exams[self._frame["row"].gather(affected.rows)]
        if alert.group is Group.HEADERS and finding.change and finding.change.effect > 0:
            rows = rows.filter(affected.values == finding.level)
        if alert.group is Group.SCORES:
            return round(abs(float(matrix(rows, "outputs", [self._risk]).mean()) - usual), 4)

        features, images = matrix(rows, "features", self._manifest.features), self._images(rows)
        undone, undone_images = features.copy(), dict(images)
        if alert.group is Group.VARIABLES:
            for name in feature_names(alert.variable, self._dictionary[alert.variable]):
                place = self._manifest.features.index(name)
                undone[:, place] = self._undone(features[:, place], alert, finding)
        else:
            shift = logit(images["gmic"]).mean(axis=0) - logit(self._images(self._reference)["gmic"]).mean(axis=0)
            undone_images["gmic"] = expit(logit(images["gmic"]) - shift)
        now, then = (
            fuse(self._manifest, image, self._clinical.predict(values))[self._risk]
            for image, values in ((images, features), (undone_images, undone))
        )
        return round(float(np.abs(now - then).mean()), 4)

    def _undone(self, values: Floats, alert: Alert, finding: Finding) -> Floats:
        assert finding.affected is not None
        if not finding.signal.is_presence:
            seen = finding.affected[-_MOST_EXAMS:].values.to_numpy()
            ranks = count_below(np.sort(seen), seen) / len(seen)
            return np.asarray(np.quantile(finding.reference.values.to_numpy(), ranks))
        rng, gaps = np.random.default_rng(0), np.isnan(values)
        before, now = finding.reference.values.to_numpy().mean(), 1 - gaps.mean()
        if now >= before:
            return np.where(rng.random(len(values)) * now > before, np.nan, values)
        donors = matrix(
            self._reference, "features", feature_names(alert.variable, self._dictionary[alert.variable])[-1:]
        )
        donors = donors[~np.isnan(donors)]
        refilled = gaps & (rng.random(len(values)) * (1 - now) < before - now)
        return np.where(refilled, rng.choice(donors, len(values)), values) if len(donors) else values
