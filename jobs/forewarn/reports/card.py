"""The model card that each bundle carries."""

import json

from forewarn.reports.charts import COLOURS, GUIDE, chart, reliability
from forewarn.reports.pages import render
from forewarn.reports.words import horizon
from forewarn_models.bundle import Manifest

CARD = "model_card.html"
_SHOWN = 15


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
