"""Measures of a model's performance. Their intervals and tests allow for several exams of one patient."""

# Bundles hold these modules' figures, so SciPy is imported bare: its parts then load on use, and not to open a bundle.
