"""Table schemas, the variable dictionary, configuration and expectations.

Every Forewarn process imports this package before any library that reports usage, so telemetry is switched off here.
"""

import os

TELEMETRY_OFF = {
    "ORT_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "SCARF_ANALYTICS": "false",
}
os.environ.update(TELEMETRY_OFF)
