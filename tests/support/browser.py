"""Headless Chromium, which can resolve no name and so reaches loopback only."""

import os
import subprocess
import tempfile

from tests.support.servers import program

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --virtual-time-budget=4000"
)


def chromium(url, folder, *flags):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    profile = f"--user-data-dir={tempfile.mkdtemp(dir=folder)}"
    no_names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    command = [program("chromium"), *_FLAGS.split(), *as_root, profile, no_names, *flags, url]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


def page_text(url, folder):
    """The page's HTML once its scripts have run."""
    return chromium(url, folder, "--dump-dom")
