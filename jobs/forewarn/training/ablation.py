"""`forewarn ablate`: the paper's studies of resolution, starting weights and training-set size, as one table."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from forewarn.clock import Moment
from forewarn.progress import Progress, silent
from forewarn.tabular import check_destination, write_table
from forewarn.training.job import gather
from forewarn.training.material import Material, as_exams
from forewarn.training.pretraining import check_starts, with_checkpoints
from forewarn.training.workshop import check_libraries, workshop
from forewarn_models.bundle import digest
from forewarn_models.ensemble import image_columns, output_names
from forewarn_models.fusion import Floats
from forewarn_models.statistics.bootstrap import Sample
from forewarn_models.statistics.ranking import ranking
from forewarn_models.training.exams import ClinicalRows, Exams
from forewarn_models.training.split import deal
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.parts import IMAGENET, RANDOM, STRIDE, Network
from forewarn_schemas.recipe import DEFAULT_RECIPE, Recipe, load_recipe
from forewarn_schemas.statuses import Part

SIZES, SHARES = (128, 256, 512, 1024), (0.125, 0.25, 0.5, 1.0)


@dataclass(frozen=True)
class _Variant:
    study: str
    setting: str
    recipe: Recipe
    share: float = 1


def _at_size(spec: Network, size: int) -> dict[str, int]:
    """Patches keep their share of the image."""
    return {"size": size, "patch_size": max(1, round(spec.patch_size * size / spec.size / STRIDE)) * STRIDE}


def _variants(
    recipe: Recipe, sizes: Sequence[int], starts: Sequence[str], shares: Sequence[float]
) -> Iterator[_Variant]:
    for size in sizes:
        yield _Variant(
            "resolution", f"{size} px", recipe.changed({n: _at_size(s, size) for n, s in recipe.networks.items()})
        )
    for start in starts:
        place = start if start in (IMAGENET, RANDOM) else str(Path(start).absolute())
        yield _Variant(
            "starting weights", Path(start).name, recipe.changed({n: {"start": place} for n in recipe.networks})
        )
    for share in shares:
        yield _Variant("training-set size", f"{share:.1%}", recipe, share)


def _predictions(
    part: str, variant: _Variant, material: Material, exams: Exams, work: Path, progress: Progress
) -> dict[str, Floats]:
    from forewarn_models.training.clinical import ClinicalTrainer
    from forewarn_models.training.networks import exam_predictions, trained

    recipe, development, unseen = (
        variant.recipe,
        exams.imaged(Part.DEVELOPMENT),
        exams.imaged(Part.CALIBRATION),
    )
    drawn = deal(development.patients, development.labels, {True: variant.share, False: 1 - variant.share}, recipe.seed)
    development = development[np.flatnonzero(drawn)]
    if part == "gbm":
        kept = np.isin(material.clinical.patients, development.patients)
        rows = ClinicalRows(*(column[kept] for column in vars(material.clinical).values()))
        models = ClinicalTrainer(recipe, material.features, rows).member(
            recipe.clinical, np.arange(kept.sum()), work, 0
        )
        return dict(
            zip(
                (f"{recipe.halves[1]}_{t.name}" for t in recipe.targets), models.predict(unseen.features).T, strict=True
            )
        )
    report = partial(progress, f"{part.upper()}, {variant.study} {variant.setting}")
    model = trained(part, recipe.networks[part], recipe, development, 0, report)
    return dict(zip(image_columns(recipe)[part], exam_predictions(part, model, unseen).T, strict=True))


def ablate(
    settings: Settings,
    out: Path | str,
    recipe: Path | str = DEFAULT_RECIPE,
    *,
    sizes: Sequence[int] = (),
    starts: Sequence[str] = (),
    shares: Sequence[float] = (),
    table: Path | str | None = None,
    as_of: Moment | None = None,
    progress: Progress = silent,
) -> pl.DataFrame:
    """A row per setting, part and target. With no lists, all three studies run. Run it again to resume.

    Figures are the calibration patients', so that choices made from the table leave the test set untouched.
    """
    check_destination(target := Path(out).absolute())
    check_libraries()
    plan = load_recipe(recipe)
    if not plan.gmic or plan.lungs or not all(0 < share <= 1 for share in shares):
        raise ConfigError("Ablations need a recipe with images and no lung masks, and shares above 0 and at most 1.")
    if not (sizes or starts or shares):
        sizes, shares = [size for size in SIZES if size <= plan.preprocessing.size], SHARES
        starts = list(dict.fromkeys((RANDOM, IMAGENET, plan.gmic.start)))
    plan = plan.changed({"preprocessing": {"size": max([plan.preprocessing.size, *sizes])}})
    for variant in _variants(plan, sizes, starts, ()):
        check_starts(variant.recipe)

    found = []
    with workshop(target) as work:
        material = gather(settings, plan, table, as_of, work, progress)
        exams = as_exams(material.rows, plan := material.recipe, material.features)
        unseen = exams.imaged(Part.CALIBRATION)
        data = material.rows.select("point_id", "part", "^label_.*$").write_csv()
        for variant in _variants(plan, sizes, starts, shares):
            ready, _ = with_checkpoints(variant.recipe, work, settings.spark, progress)
            for part in (*plan.networks, *["gbm"] * (variant.study == "training-set size")):
                spec = ready.networks.get(part, ready.clinical).model_dump()
                saved = work / f"{digest([part, spec, variant.share, plan.model_dump_json(), data])}.json"
                if not saved.exists():
                    own = _Variant(variant.study, variant.setting, ready, variant.share)
                    figures = _figures(part, _predictions(part, own, material, exams, work, progress), plan, unseen)
                    (work / "draft").write_text(json.dumps(figures))
                    (work / "draft").replace(saved)
                about = {"study": variant.study, "setting": variant.setting, "part": part}
                found += [about | row for row in json.loads(saved.read_bytes())]
        write_table(result := pl.DataFrame(found, infer_schema_length=None), target)
    return result


def _figures(part: str, predictions: dict[str, Floats], recipe: Recipe, unseen: Exams) -> list[dict[str, Any]]:
    rows = []
    for target, labels in zip(recipe.targets, unseen.labels.T, strict=True):
        if name := output_names(recipe, target).get(
            dict(zip(("gmic", "gbm"), recipe.halves, strict=True)).get(part, part)
        ):
            known = ~np.isnan(labels)
            ranked = ranking(Sample.of(unseen.patients[known]), predictions[name][known], labels[known] == 1)
            row = {"target": target.name, "exams": ranked.exams}
            for figure, estimate in (("auc", ranked.auc), ("pr_auc", ranked.pr_auc)):
                row |= {figure: estimate.value, f"{figure}_low": estimate.low, f"{figure}_high": estimate.high}
            rows.append(row)
    return rows
