"""Run by DataHub's own Python: fails unless its package reads each proposal of a file back as it was written.

Its `check metadata-file` lets malformed URNs and misspelt fields pass.
"""

import json
import sys
from pathlib import Path

from datahub.cli.json_file import check_mce_file
from datahub.emitter.aspect import ASPECT_MAP
from datahub.emitter.serialization_helper import post_json_transform, pre_json_transform
from datahub.metadata.schema_classes import KEY_ASPECTS, OwnerClass, UpstreamClass
from datahub.metadata.urns import Urn
from datahub.specific.dataset import DatasetPatchBuilder


def assert_kept(written, read):
    if isinstance(written, dict):
        for key, value in written.items():
            assert_kept(value, read[key])
    elif isinstance(written, list):
        for pair in zip(written, read, strict=True):
            assert_kept(*pair)
    else:
        assert written == read, (written, read)
        if str(written).startswith("urn:li:"):
            assert Urn.from_string(written).urn() == written


def as_its_builder_would(proposal, patch):
    builder = DatasetPatchBuilder(proposal["entityUrn"])
    if proposal["aspectName"] == "ownership":
        for operation in patch["patch"]:
            builder.add_owner(OwnerClass.from_obj(operation["value"]))
    else:
        for operation in patch:
            builder.add_upstream_lineage(UpstreamClass.from_obj(operation["value"]))
    (built,) = builder.build()
    assert built.aspect.contentType == proposal["aspect"]["contentType"]
    return json.loads(built.aspect.value)


def judge(path):
    check_mce_file(path)
    for proposal in json.loads(Path(path).read_bytes()):
        name, aspect = proposal["aspectName"], proposal["aspect"]
        assert Urn.from_string(proposal["entityUrn"]).entity_type == proposal["entityType"]
        assert name in KEY_ASPECTS[proposal["entityType"]].ASPECT_INFO["entityAspects"]
        value = aspect["json"] if "json" in aspect else json.loads(aspect["value"])
        if proposal["changeType"] == "PATCH":
            assert_kept(value, as_its_builder_would(proposal, value))
        else:
            typed = ASPECT_MAP[name].from_obj(post_json_transform(value))
            assert typed.validate(), proposal
            assert_kept(value, pre_json_transform(typed.to_obj()))


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        judge(argument)
