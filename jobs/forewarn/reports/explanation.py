"""The page that explains one score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from forewarn.reports.charts import COLOURS, chart
from forewarn.reports.pages import render
from forewarn.reports.words import horizon
from forewarn_models.bundle import Manifest
from forewarn_models.serving import Reading
from forewarn_schemas.parts import Network
from forewarn_schemas.recipe import Recipe

_SHOWN = 12
_MEANS = {"with_event": "Test patients with an event", "all": "All test patients", "without_event": "Those without"}


@dataclass(frozen=True)
class Contribution:
    feature: str
    title: str
    value: float | None
    unit: str
    log_odds: float


@dataclass(frozen=True)
class Explanation:
    exam_id: str
    occurred_at: datetime
    model_version: str
    mode: str
    notice: str | None
    outputs: dict[str, float]
    stale_feeds: list[str]
    target: str  # the one that the contributions are for
    base_log_odds: float | None  # None if the clinical model was not used
    contributions: list[Contribution]  # largest first
    attention: list[list[float]]  # per image shown
    images_not_shown: int
    page: str


def explanation_page(
    found: Explanation, manifest: Manifest, images: Sequence[tuple[NDArray[np.uint16], Reading]]
) -> str:
    recipe = manifest.recipe
    return render(
        "explanation.html",
        found=found,
        manifest=manifest,
        horizons={target.name: horizon(target) for target in recipe.targets},
        images=[_image_charts(image, reading, recipe, recipe.gmic) for image, reading in images if recipe.gmic],
        curve=_curve(found.outputs, manifest) if recipe.curve_targets else None,
        contributions=_contributions(found.contributions) if found.contributions else None,
    )


def _image_charts(image: NDArray[np.uint16], reading: Reading, recipe: Recipe, network: Network) -> dict[str, str]:
    side, extent = network.patch_size, (0, network.size, network.size, 0)
    with (
        chart(1, height=4.6) as whole,
        chart(len(recipe.targets)) as maps,
        chart(max(1, len(reading.corners)), 6, 1.7) as patches,
    ):
        for panel in (*whole.panels, *maps.panels):
            panel.imshow(image, cmap="gray", extent=extent)
        for panel, target, saliency in zip(maps.panels, recipe.targets, reading.saliency, strict=False):
            heat = panel.imshow(
                saliency, cmap="inferno", vmin=0, vmax=1, alpha=0.5, extent=extent, interpolation="bilinear"
            )
            panel.set_title(horizon(target))
        heat.figure.colorbar(heat, ax=maps.panels, shrink=0.7, label="Saliency")
        for number, (panel, index) in enumerate(
            zip(patches.panels, np.argsort(-reading.attention), strict=False), start=1
        ):
            row, column = reading.corners[index]
            panel.imshow(image[row : row + side, column : column + side], cmap="gray", vmin=0, vmax=int(image.max()))
            panel.set_title(f"{number}: attention {reading.attention[index]:.0%}")
            whole.panels[0].add_patch(
                Rectangle((column, row), side, side, fill=False, edgecolor="#f0e442", clip_on=False)
            )
            whole.panels[0].text(
                column + side / 20,
                row + side / 20,
                str(number),
                color="#f0e442",
                va="top",
                weight="bold",
                backgroundcolor="black",
            )
        for panel in (*whole.panels, *maps.panels, *patches.panels):
            panel.set_axis_off()
    return {"whole": whole.address, "maps": maps.address, "patches": patches.address if len(reading.corners) else ""}


def _curve(outputs: Mapping[str, float], manifest: Manifest) -> str:
    times = manifest.recipe.curve_targets
    hours = [0, *(time.hours for time in times)]
    with chart(1, height=3.4) as figure:
        panel = figure.panels[0]
        panel.plot(hours, [0, *(outputs[time.name] for time in times)], marker="o", linewidth=2.2, label="This exam")
        for group, name in _MEANS.items():
            if group in manifest.mean_curves:
                panel.plot(hours, [0, *manifest.mean_curves[group]], label=name)
        panel.set(xlabel="Hours after the exam", ylabel="Risk of an event by then", xticks=hours[2:], ylim=(0, None))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    return figure.address


def _contributions(contributions: Sequence[Contribution]) -> str:
    shown, rest = contributions[:_SHOWN], contributions[_SHOWN:]
    names = [f"{c.title}: " + ("not measured" if c.value is None else f"{c.value:,.5g} {c.unit}") for c in shown]
    values = [c.log_odds for c in shown]
    if rest:
        names, values = [*names, f"{len(rest)} others together"], [*values, sum(c.log_odds for c in rest)]
    with chart(1, height=4) as figure:
        panel = figure.panels[0]
        panel.barh(range(len(names)), values, color=[COLOURS[value > 0] for value in values], tick_label=names)
        panel.axvline(0, color="black", linewidth=0.8)
        panel.invert_yaxis()
        panel.set(xlabel="Change in log-odds: left lowers the risk, right raises it")
    return figure.address
