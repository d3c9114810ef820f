"""Reading a snapshot's output back."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from meteor_tasks.plugin import Batch, Edge, Entity, Record
from meteor_tasks.plugin.storage import previous_records
from meteor_tasks.sinks.file import File
from meteor_tasks.testing import load

PIECES = ["urn:a", "é", " ", "\n", "- ", '"', "'", "\\", ": ", "#", "x" * 90, "\n    urn: urn:b\n", '"entity":{"urn":"']
TEXT = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join)
PROPERTIES = st.dictionaries(st.sampled_from(["entity", "urn"]), TEXT | st.fixed_dictionaries({"urn": TEXT}))
EDGES = st.lists(st.builds(Edge, TEXT, TEXT, TEXT, PROPERTIES), max_size=1)
RECORDS = st.builds(Record, st.builds(Entity, TEXT, TEXT, TEXT, description=TEXT, properties=PROPERTIES), EDGES)


def written(path, records, format):
    sink, ctx = load(File, {"path": path, "format": format})
    path.write_bytes(sink.encode(ctx, Batch.of(ctx, records)))
    return path


def read(path):
    return [(stored.urn, stored.load()) for stored in previous_records(path)]


@pytest.mark.parametrize("format", ["ndjson", "yaml"])
@given(records=st.lists(RECORDS, max_size=3))
def test_what_was_written_is_read_back(tmp_path_factory, format, records):
    path = written(tmp_path_factory.getbasetemp() / "previous", records, format)
    assert read(path) == [(record.entity.urn, record) for record in records]


@given(records=st.lists(RECORDS, min_size=1, max_size=3))
def test_yaml_with_folded_lines_as_earlier_releases_wrote_it_is_read_back(tmp_path_factory, records):
    path, data = tmp_path_factory.getbasetemp() / "folded", [record.to_dict() for record in records]
    path.write_bytes(yaml.dump(data, Dumper=yaml.CSafeDumper, allow_unicode=True, encoding="utf-8"))
    assert read(path) == [(record.entity.urn, record) for record in records]


@pytest.mark.parametrize("format", ["ndjson", "yaml"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_that_an_editor_has_saved_gives_the_same(tmp_path, format, encoding):
    records = [Record(Entity(f"urn:{name}", "table", name)) for name in ("größe", "café", "plain")]
    path = written(tmp_path / "out", records, format)
    path.write_text(path.read_text() + "\n", encoding, newline="\r\n")
    assert read(path) == [(record.entity.urn, record) for record in records]


@pytest.mark.parametrize("content", [bytes(range(256)), b"[1]", b"- 1", b"- {", b'{"entity":{"urn":1}}', b"a,b\n"])
def test_what_is_no_record_says_so_when_it_is_loaded(tmp_path, content):
    (tmp_path / "out").write_bytes(content)
    with pytest.raises(ValueError):
        next(previous_records(tmp_path / "out")).load()
