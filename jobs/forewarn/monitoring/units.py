"""Telling a change of unit from a change in the patients: after the right conversion, the values fit again."""

import math

import numpy as np

from forewarn_models.statistics.change import Numbers, effective_size
from forewarn_models.statistics.estimate import Floats, Integers
from forewarn_schemas.variables import Variable

Conversion = tuple[float, float]  # factor and offset
_FAHRENHEIT: Conversion = (1.8, 32)
_USUAL: list[Conversion] = [_FAHRENHEIT, *((10.0**power, 0) for power in (1, 2, 3, 6))]
# For columns outside the dictionary: pounds, inches, urea, calcium, kPa, bilirubin, glucose, katals, creatinine.
_CLINICAL_FACTORS = (2.2046, 2.54, 2.8, 4.008, 7.5006, 17.1, 18.016, 60, 88.4)
_LEAST_FACTOR = 2.2  # sicker patients can double a lab value
_UNUSUAL = 0.1  # how much better a factor that is only a guess must fit
_MIN_PATIENTS = 5
_FAR, _ROUNDING = 0.4, 0.1


def known_conversions(variable: Variable) -> tuple[Conversion, ...]:
    factors = {factor for factor in variable.units.values() if not isinstance(factor, tuple)}
    return tuple((factor, 0) for factor in sorted(factors) if max(factor, 1 / factor) >= _LEAST_FACTOR)


def unit_change(
    reference: Numbers, values: Floats, patients: Integers, known: tuple[Conversion, ...]
) -> Conversion | None:
    """The conversion that explains all of `values` or, where both units are in use, those out of range."""
    penalties = {(factor, 0.0): _UNUSUAL for factor in _CLINICAL_FACTORS if not known} | dict.fromkeys(
        (*known, *_USUAL), 0.0
    )
    penalties |= {(1 / factor, -offset / factor): penalty for (factor, offset), penalty in penalties.items()}
    for rows in (np.ones(len(values), dtype=bool), np.logical_or(*reference.beyond(values))):
        some = values[rows][-2000:]
        if len(set(patients[rows])) < _MIN_PATIENTS or (distance := reference.distance(some)) < _FAR:
            continue
        fits = {each: reference.distance(np.round((some - each[1]) / each[0], 9)) for each in penalties}
        best = min(fits, key=lambda each: fits[each] + penalties[each])
        chance = 1.63 * math.sqrt(1 / effective_size(patients[rows]) + 1 / len(reference.ordered))  # Kolmogorov's 1%
        if fits[best] <= min(chance + _ROUNDING, distance / 2):
            return float(f"{best[0]:.4g}"), float(f"{best[1]:.4g}") + 0
    return None
