"""Model-written scripts, each with the result that Tengo 2.17.0 gave under Meteor's script processor."""

import json
from pathlib import Path

import pytest
from marshmallow import ValidationError

from meteor_tasks.plugin import Entity, Permanent, Record
from meteor_tasks.processors.script import Script
from meteor_tasks.testing import load, run_processor

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_bytes().splitlines()]


def as_meteor_holds_it(value):
    """Every number is a float64 there, and `true` is not `1`."""
    if isinstance(value, dict):
        return {key: as_meteor_holds_it(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_meteor_holds_it(item) for item in value]
    return (bool, value) if isinstance(value, bool) else float(value) if isinstance(value, int) else value


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_script_gives_what_real_tengo_gives(case):
    config = {"engine": "tengo", "script": case["script"]}
    record = Record(Entity.from_dict(case["entity"]))
    if case.get("error") == "compile":
        with pytest.raises(ValidationError, match=r"line \d+: "):
            load(Script, config)
    elif case.get("error") == "runtime":
        with pytest.raises(Permanent, match=record.entity.urn):
            run_processor(Script, config, [record])
    else:
        [result] = run_processor(Script, config, [record]).records
        assert as_meteor_holds_it(result.entity.to_dict()) == as_meteor_holds_it(case["expect"])
