"""The group `meteor`, and the options, exit codes and error handling that its commands share."""

import errno
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from meteor_tasks.text.printing import printable, printable_lines

F = TypeVar("F", bound=Callable[..., Any])

FAILED, INVALID = 1, 2
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF, errno.EPIPE)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

recipes_argument = click.argument("path", type=click.Path(exists=True, path_type=Path))
var_option = click.option("--var", type=FILE, help="A YAML file of variables. They override METEOR_* variables.")
broker_option = click.option(
    "--broker", metavar="URL", help="Redis's URL. By default CELERY_BROKER_URL, or else localhost:6379."
)


def format_option(*formats: str) -> Callable[[F], F]:
    choices = formats or ("table", "json")
    return click.option("-f", "--format", type=click.Choice(choices), default=choices[0], show_default=True)


class _Program(click.Command):
    """Any command, `--help` too, ends with a message and exit 1 if its output cannot be written.

    For a closed pipe click leaves out the message, as other programs do.
    """

    def main(self, *args: Any, **options: Any) -> Any:
        # Without a stream click would print nothing, and succeed. Writing to this one fails.
        sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
        try:
            try:
                return super().main(*args, **options)
            finally:
                sys.stdout.flush()
        except OSError as error:
            if not error.filename and error.errno not in _WRITE_ERRORS:
                raise
            say(f"Error: {error.filename or 'the output cannot be written'}: {error.strerror}")
            sys.exit(FAILED)
        finally:
            _drop_unwritten()


def _drop_unwritten() -> None:
    """Python would try it again on its way out, print a traceback, and exit with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class Command(_Program):
    """Ends with a message, not a traceback, on an error that explains itself."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            from meteor_tasks.plugin import PluginError
            from meteor_tasks.recipe.problems import Invalid

            if not isinstance(error, Invalid | PluginError):
                raise
            say(str(error) if isinstance(error, Invalid) else f"Error: {error}")
            sys.exit(INVALID if isinstance(error, Invalid) else FAILED)


class Group(_Program, click.Group):
    command_class = Command
    group_class = type


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
def meteor() -> None:
    """Collect metadata with Meteor's recipes. To run them on workers, use meteor-dispatch."""


def say(text: object, *, is_styled: bool = False) -> None:
    """On standard error, which is for people. They may have closed it, as `2>&1 | head` does.

    A caller that adds colours must make any collected text `printable` itself.
    """
    with suppress(OSError):
        click.echo(text if is_styled else printable_lines(str(text)), err=True)


def print_json(data: object) -> None:
    import orjson

    click.echo(orjson.dumps(data, option=orjson.OPT_INDENT_2))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Plain columns, so that a line can be searched for whole. Numbers stand to the right."""
    body = list(rows)
    texts = [
        list(headers),
        *([f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row] for row in body),
    ]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    numeric = [any(isinstance(row[n], int) for row in body) for n in range(len(headers))]
    return "\n".join(
        "  ".join(
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(line, widths, numeric, strict=True)
        ).rstrip()
        for line in texts
    )
