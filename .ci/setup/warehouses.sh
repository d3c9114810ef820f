#!/usr/bin/env bash
# An old ClickHouse server for the wire protocols, ClickHouse's current engine, and a Snowflake emulator.
set -euo pipefail

DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends clickhouse-server

# In an environment of their own: fakesnow holds back sqlglot and the Snowflake connector.
home="$METEOR_TEST_TOOLS/warehouses"
uv venv -q --allow-existing "$home"
uv pip install -q --python "$home/bin/python" 'chdb==4.6.0' 'fakesnow[server]==0.12.1' 'snowflake-connector-python<5'
