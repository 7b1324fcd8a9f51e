"""Measurements that the docs quote. They need the public data sets; docs/benchmarks.md has the commands."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
