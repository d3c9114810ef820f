"""The Tengo language, version 2.17, compiled to Python functions.

A script passes through `lexer`, `parser`, `resolver` and `codegen`, and becomes a `Program`. While it runs it
calls `operators`, `builtins` and `modules` on the types in `values`, within the bounds that `limits` sets.
`bridge` carries JSON data in and out.
"""

from meteor_tasks.tengo.bridge import from_script, to_script, to_text, to_timestamp
from meteor_tasks.tengo.errors import CompileError, Exit, LimitError, ScriptError
from meteor_tasks.tengo.limits import Host, current_run
from meteor_tasks.tengo.native import native
from meteor_tasks.tengo.program import Program, compile_script, running
from meteor_tasks.tengo.values import Array, Error, Value, is_map, type_name

__all__ = [
    "Array",
    "CompileError",
    "Error",
    "Exit",
    "Host",
    "LimitError",
    "Program",
    "ScriptError",
    "Value",
    "compile_script",
    "current_run",
    "from_script",
    "is_map",
    "native",
    "running",
    "to_script",
    "to_text",
    "to_timestamp",
    "type_name",
]
