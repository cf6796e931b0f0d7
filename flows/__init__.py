"""Prefect flows around the three steps. Each can be called like a function."""

import os

# Prefect reads these when it is imported, and hands them to its temporary server. The user's own values win.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
}.items():
    os.environ.setdefault(_name, _value)

from naopipe.flows.steps import curate_ek100, extract_features, train  # noqa: E402

__all__ = ["curate_ek100", "extract_features", "train"]
