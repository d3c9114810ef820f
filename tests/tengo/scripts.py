"""Runs scripts without a plugin."""

import sys
import time

from meteor_tasks import tengo
from meteor_tasks.tengo.modules import MODULE_NAMES

IMPORTS = "".join(f'{name} := import("{name}"); ' for name in MODULE_NAMES)


def _no_network(url, headers):
    raise tengo.ScriptError("http.get is not available here")


def host(get=_no_network, print=lambda text: None, sleep=time.sleep, seconds=5, max_native_calls=sys.maxsize):
    return tengo.Host(get, print, sleep, seconds, 10, max_native_calls)


def run(text, **limits):
    """What the script leaves in `out`, as JSON data. Every module is imported."""
    program = tengo.compile_script(IMPORTS + text, ("out",))
    with tengo.running(host(**limits)):
        return tengo.from_script(program.run({})["out"])


def evaluate(expression):
    return run(f"out = {expression}")
