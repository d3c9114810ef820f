#!/usr/bin/env bash
# DataHub's own package, which judges the datahub sink's output. Its pins clash with ours, so it lives apart.
set -euo pipefail

datahub="$METEOR_TEST_TOOLS/datahub"
[ -d "$datahub" ] || uv venv --quiet "$datahub"
uv pip install --quiet --python "$datahub" 'acryl-datahub[postgres,dbt]>=1.7,<1.8'
