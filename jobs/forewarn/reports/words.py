"""How codes and numbers read on a page or in a terminal."""

_TITLES = {
    "risk": "Final risk",
    "gmic": "Image (GMIC)",
    "gbm": "Clinical (GBM)",
    "drc": "Risk curve (DRC)",
    "news2": "NEWS2",
    "high_sensitivity": "High sensitivity",
    "youden": "Youden",
    "target_npv": "Target NPV",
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


def percent(risk: float) -> str:
    """A risk never reads as impossible or certain."""
    return "<0.1%" if risk < 0.001 else ">99.9%" if risk > 0.999 else f"{risk:.1%}"
