#!/usr/bin/env bash
# A real OpenSearch, in $METEOR_TEST_TOOLS/opensearch. It is all Java, so Debian's runtime serves on any machine.
set -euo pipefail

DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends openjdk-17-jre-headless

home="$METEOR_TEST_TOOLS/opensearch"
[ -d "$home/libexec/opensearch" ] ||
    CONDA_OVERRIDE_GLIBC=2.36 micromamba create -qy --no-deps --platform linux-64 -p "$home" -c conda-forge opensearch=2.19.1
mkdir -p "$home/libexec/opensearch/plugins"
