#!/usr/bin/env bash
# dbt pins libraries that the project uses too, so it gets an environment of its own.
set -euo pipefail

venv="$METEOR_TEST_TOOLS/dbt"
[ -x "$venv/bin/python" ] || uv venv --quiet --python "$(command -v python)" "$venv"
# Installing dbt-core 1.12 downloads a parser from outside the package index.
uv pip install --quiet --python "$venv/bin/python" 'dbt-core>=1.10,<1.12' 'dbt-postgres>=1.9,<2'
