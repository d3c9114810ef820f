"""Runs scripts without a plugin."""

from meteor_tasks import tengo
from meteor_tasks.tengo.modules import MODULE_NAMES

IMPORTS = "".join(f'{name} := import("{name}"); ' for name in MODULE_NAMES)


def run(text, **host):
    """What the script leaves in `out`, as JSON data. Every module is imported."""
    program = tengo.compile_script(IMPORTS + text, ("out",))
    with tengo.running(tengo.Host(**host)):
        return tengo.from_script(program.run({})["out"])


def evaluate(expression):
    return run(f"out = {expression}")
