"""How codes and numbers read on a page or in a terminal."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from forewarn_schemas.population import Target

_TITLES = {
    "risk": "Final risk",
    "gmic": "Image (GMIC)",
    "gbm": "Clinical (GBM)",
    "drc": "Risk curve (DRC)",
    "image": "Image alone",
    "clinical": "Variables alone",
    "curve": "Survival forests",
    "news2": "NEWS2",
    "high_sensitivity": "High sensitivity",
    "youden": "Youden",
    "target_npv": "Target NPV",
    "unit_change": "suspected unit change",
    "late": "stored over 2 hours late",
    "fitted": "from patients the model was fitted on",
    "spo2": "oxygen saturation",
    "systolic_bp": "systolic pressure",
    "icu": "ICU",
    "icu_before_score": "ICU before score",
    "model": "This model",
    "everyone": "Alert on everyone",
}


def title(code: str) -> str:
    return _TITLES.get(code, code.replace("_", " "))


def horizon(target: Target) -> str:
    if math.isinf(target.hours):
        return f"{title(target.name)} in the stay" if target.until else target.name
    return f"{target.hours:g} h" + (f" ({target.name})" if target.name != f"{target.hours:g}" else "")


def percent(risk: float) -> str:
    """A risk never reads as impossible or certain."""
    return "<0.1%" if risk < 0.001 else ">99.9%" if risk > 0.999 else f"{risk:.1%}"
