"""Fitting and export. Only this package imports PyTorch, which the `train` extra installs."""
