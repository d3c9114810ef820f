from typing import Any

from marshmallow import pre_load

from meteor_tasks.plugin import BaseConfig, Json
from meteor_tasks.processors.enrich import Enrich


class Metadata(Enrich):
    """Like `enrich`, with the attributes directly under `config`."""

    class Config(BaseConfig):
        free_form = {"team": "data-platform", "tier": 1}
        attributes = Json(metadata={"doc": "Every key of the config is an attribute."})

        @pre_load
        def _as_meteor_reads(self, data: Any, **_: Any) -> Any:
            return {"attributes": data}
