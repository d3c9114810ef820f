#!/usr/bin/env bash
# Google's discovery documents, which the fake BigQuery is held to. Only the package's data files are read.
set -euo pipefail

uv pip install -q --python "$(command -v python)" --no-deps google-api-python-client
