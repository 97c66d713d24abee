"""The model card that each bundle carries."""

import json
from collections.abc import Mapping

import numpy as np

from forewarn.reports.charts import COLOURS, GUIDE, chart, reliability
from forewarn.reports.pages import render
from forewarn.reports.words import horizon
from forewarn_models.bundle import Manifest
from forewarn_models.statistics.estimate import Curve

CARD = "model_card.html"
_SHOWN = 15


def _beeswarm(variables: Mapping[str, Curve], heading: str) -> str:
    with chart(1, height=1.2 + 0.24 * len(variables)) as figure:
        panel = figure.panels[0]
        for row, dots in enumerate(variables.values()):
            crowding = np.exp(-((np.subtract.outer(dots.y, dots.y) / 0.03) ** 2)).sum(axis=1)
            spread = np.random.default_rng(row).uniform(-0.4, 0.4, len(crowding)) * np.sqrt(crowding / crowding.max())
            drawn = panel.scatter(dots.y, row + spread, c=dots.x, cmap="coolwarm", vmin=0, vmax=1, s=6, linewidths=0)
        panel.axvline(0, **GUIDE)
        panel.set_yticks(range(len(variables)), list(variables))
        panel.set(ylim=(len(variables) - 0.5, -0.5), xlabel="SHAP value, in log-odds", title=heading)
        drawn.figure.colorbar(drawn, ax=panel, shrink=0.6, label="The variable's value, from lowest to highest")
    return figure.address


def card_page(manifest: Manifest) -> str:
    recipe, charts = manifest.recipe, {}
    horizons = {target.name: horizon(target) for target in recipe.targets}
    if importance := manifest.importance.get(recipe.main_target.name):
        names = sorted(importance, key=importance.__getitem__)[-_SHOWN:]
        with chart(1, height=3.6) as figure:
            figure.panels[0].barh(names, [importance[name] for name in names], color=COLOURS[0])
            figure.panels[0].set(
                xlabel="Mean absolute SHAP value, in log-odds", title=horizons[recipe.main_target.name]
            )
        charts["importance"] = figure.address
    if manifest.beeswarm:
        charts["beeswarm"] = _beeswarm(manifest.beeswarm, horizons[recipe.main_target.name])
    if manifest.blend_curves:
        with chart(len(manifest.blend_curves)) as figure:
            for panel, (target, curve) in zip(figure.panels, manifest.blend_curves.items(), strict=True):
                panel.plot(curve.x, curve.y)
                panel.axvline(manifest.fusion[target].image_weight, **GUIDE)
                panel.set(title=horizons[target], xlabel="Image's weight", ylabel="Mean of AUC and PR AUC")
        charts["blend"] = figure.address
    if binned := {horizons[name]: t.calibration.bins for name, t in manifest.held_out.items() if t.calibration.bins}:
        charts["calibration"] = reliability(binned)
    settings = json.dumps(json.loads(recipe.model_dump_json(exclude_none=True)), indent=1)
    return render("card.html", model=manifest, recipe=recipe, horizons=horizons, charts=charts, settings=settings)
