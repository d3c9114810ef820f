import pytest
from hypothesis import given
from hypothesis import strategies as st

from meteor_tasks.plugin.tables import files_at, without_partitions


@pytest.mark.parametrize(
    ("url", "in_a_log", "in_a_definition"),
    [
        ("s3://b/events/", "b/events", "b/events"),
        ("s3://2026/events_20260101", "2026/events_20260101", "2026/events_20260101"),
        ("s3://b/events/2026/01/01/a.json", "b/events", "b/events/2026/01/01/a.json"),
        ("gcs://b/events/day=1/hour=2/a.gz", "b/events", "b/events"),
        ("s3://b/events/*.gz", "b/events", "b/events"),
        ("s3://b/events/0001_part_00", "b/events", "b/events/0001_part_00"),
        ("s3://b/events/run_20260101_", "b/events", "b/events/run_20260101_"),
        ("s3://b/misc/users.csv", "b/misc/users.csv", "b/misc/users.csv"),
        ("s3://b/dumps/2026/01/users/", "b/dumps/**/users", "b/dumps/2026/01/users"),
        ("s3://b/dumps/*/orders/*.csv", "b/dumps/**/orders", "b/dumps/**/orders"),
        ("s3://key:s3cr/et@b/exports/ann@example.com/", "b/exports", "b/exports/ann@example.com"),
        ("gs://b/ice/metadata/3.metadata.json", "b/ice", "b/ice"),
        ("azure://acct.blob.core.windows.net/raw/shop/", "raw@acct/shop", "raw@acct/shop"),
    ],
)
def test_a_path_loses_what_changes_from_run_to_run(url, in_a_log, in_a_definition):
    found = [files_at(url, is_fixed=is_fixed) for is_fixed in (False, True)]
    assert [it.bucket + it.path for it in found] == [in_a_log, in_a_definition]


@pytest.mark.parametrize("url", ["", "/Volumes/a/b", "file:///tmp/a", "dynamodb://items", "stages/1f0e/"])
def test_only_a_bucket_has_files(url):
    assert files_at(url) is None


@given(st.lists(st.sampled_from(["a", "b.c", "2026", "d=1", "*", ""])), st.dates())
def test_no_date_is_left_in_a_path(names, day):
    cut = without_partitions("/".join(["bucket", *names, str(day), ""]))
    assert cut == without_partitions("/".join(["bucket", *names, "1999", ""])) and "2026" not in cut
