import json

from tests.support.project import FILE, plugin

CHAIN = [
    plugin("enrich", attributes={"domain": "payments"}),
    plugin("labels", labels={"source": "meteor"}),
    plugin("script", engine="tengo", script='entity.name = entity.name + " [" + entity.source + "]"\n'),
]


def test_meteor_s_example_of_three_processors_applies_each_once(either):
    (either / "orders.csv").write_text("id\n1\n")
    either.run(either.recipe(plugin("csv", path="orders.csv"), [FILE], CHAIN)).ok()
    entity = json.loads((either / "out.ndjson").read_text())["entity"]
    assert entity["name"] == "orders.csv [csv]"
    assert entity["properties"] == {"columns": [{"name": "id"}], "domain": "payments", "labels": {"source": "meteor"}}
