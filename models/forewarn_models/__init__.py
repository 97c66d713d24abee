"""Radiograph reading, networks, training, export and bundles."""

import forewarn_schemas  # noqa: F401  (switches telemetry off before ONNX Runtime loads)
