"""How runs are run: Meteor's settings under Meteor's names, and ours under `METEOR_TASKS_`."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from marshmallow import ValidationError, fields, validate

from meteor_tasks.plugin import BaseConfig, Refused
from meteor_tasks.recipe.problems import Document, Invalid, Problem
from meteor_tasks.recipe.schema import NotifyField, NotifySchema
from meteor_tasks.recipe.variables import read_map
from meteor_tasks.text.yaml import Map

DEFAULT_FILE = Path("meteor.yaml")
LOG_LEVELS = ("debug", "info", "warn", "warning", "error", "fatal")


@dataclass(frozen=True)
class Settings:
    log_level: str = "info"
    log_format: str = "text"
    max_retries: int = 5
    retry_initial_interval_seconds: float = 5
    stop_on_sink_error: bool = False
    sink_batch_size: int | None = None
    app_name: str = "meteor"
    otel_enabled: bool = False
    otel_collector_addr: str = "localhost:4317"
    otel_trace_sample_fraction: float = 1
    window: int = 32
    #: The most that a local run uses. By default, one for each core.
    processes: int | None = None
    max_staged_mb: float = 1024
    lease_seconds: float = 15
    outage_seconds: float = 300
    silence_seconds: float = 600
    #: As a recipe's `notify`.
    notify: dict[str, Any] | None = field(default=None, repr=False)


class _Choice(fields.String):
    def _deserialize(self, value: Any, *_: Any, **__: Any) -> str:
        return str(value).lower()


class _SettingsSchema(BaseConfig):
    log_level = _Choice(validate=validate.OneOf(LOG_LEVELS))
    max_retries = fields.Integer(validate=validate.Range(0, 10_000))
    retry_initial_interval_seconds = fields.Float(validate=validate.Range(0, 3600))
    stop_on_sink_error = fields.Boolean()
    sink_batch_size = fields.Integer(validate=validate.Range(min=1))
    app_name = fields.String()
    otel_enabled = fields.Boolean()
    otel_collector_addr = fields.String()
    otel_trace_sample_fraction = fields.Float(validate=validate.Range(0, 1))
    statsd_enabled = Refused("metrics go out through OpenTelemetry; see OTEL_ENABLED")
    statsd_host = fields.Raw()
    statsd_prefix = fields.Raw()
    log_format = _Choice(data_key="meteor_tasks_log_format", validate=validate.OneOf(["text", "json"]))
    window = fields.Integer(data_key="meteor_tasks_window", validate=validate.Range(1, 1000))
    processes = fields.Integer(data_key="meteor_tasks_processes", validate=validate.Range(1, 1000))
    max_staged_mb = fields.Float(data_key="meteor_tasks_max_staged_mb", validate=validate.Range(min=0))
    lease_seconds = fields.Float(data_key="meteor_tasks_lease_seconds", validate=validate.Range(1, 3600))
    outage_seconds = fields.Float(data_key="meteor_tasks_outage_seconds", validate=validate.Range(min=1))
    silence_seconds = fields.Float(data_key="meteor_tasks_silence_seconds", validate=validate.Range(min=1))
    notify = NotifyField(NotifySchema, data_key="meteor_tasks_notify_url")


def load_settings(file: Path | None = None) -> Settings:
    """From `file`, else `meteor.yaml` if there is one. The environment wins over either."""
    schema = _SettingsSchema()
    file = file or (DEFAULT_FILE if DEFAULT_FILE.is_file() else None)
    written = read_map(file) if file else Map()
    try:
        values = schema.load(written)
    except ValidationError as error:
        raise Invalid(*Document(str(file), written).problems(error.messages, schema)) from None
    keys = [each.data_key or name for name, each in schema.fields.items()]
    try:
        values |= schema.load({key: os.environ[key.upper()] for key in keys if os.environ.get(key.upper())})
    except ValidationError as error:
        wrong = [(key, says["url"] if isinstance(says, dict) else says) for key, says in error.messages_dict.items()]
        raise Invalid(*(Problem(f"${key.upper()}", 0, " ".join(says)) for key, says in wrong)) from None
    return Settings(**{name: value for name, value in values.items() if not name.startswith("statsd_")})


def state_folder() -> Path:
    """Where the key and the change state of local runs are kept."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "meteor-tasks")
