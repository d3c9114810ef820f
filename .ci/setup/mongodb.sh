#!/usr/bin/env bash
# A real mongod, as $METEOR_TEST_TOOLS/mongodb/mongod. The build is for x86_64, so other machines emulate it.
set -euo pipefail

home="$METEOR_TEST_TOOLS/mongodb"
[ -x "$home/bin/mongod" ] ||
    CONDA_OVERRIDE_GLIBC=2.36 micromamba create -qy --platform linux-64 -p "$home" -c conda-forge mongodb=8.0

emulator=""
if [ "$(uname -m)" != x86_64 ]; then
    DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends qemu-user libc6-amd64-cross
    emulator="qemu-x86_64 -cpu max -L /usr/x86_64-linux-gnu"
fi
printf '#!/bin/sh\nexec %s "%s" "$@"\n' "$emulator" "$home/bin/mongod" > "$home/mongod"
chmod +x "$home/mongod"
