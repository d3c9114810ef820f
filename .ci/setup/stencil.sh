#!/usr/bin/env bash
# Apache's Avro library, which judges the stencil sink's schemas.
set -euo pipefail

uv pip install --quiet --python "$(command -v python)" avro
