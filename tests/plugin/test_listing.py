import pytest
from marshmallow import ValidationError

from meteor_tasks.plugin import NOTHING_FOUND, BaseConfig, GaveUp, HttpError, Permanent, choices_field, tuning_field
from meteor_tasks.plugin.http import HttpClient, Item, ListConfig, ListExtractor, Login, Reply, RestConfig
from meteor_tasks.testing import check_extractor, load, make_context, run_extractor, work_of


class Reports(ListExtractor):
    """Reports."""

    entities = {"report": "urn:reports:{scope}:report:{id}"}

    class Config(RestConfig, ListConfig):
        items_per_part = tuning_field("Reports that one worker reads in one go.", 100)

    def items(self, ctx, api):
        return [Item(f"the report {id}", id) for id in api.get("/")]

    def reader(self, ctx, api):
        def read(id):
            yield ctx.record(ctx.urn("report", id), "report", id)
            yield ctx.record(ctx.urn("report", f"{id}.copy"), "report", api.get(f"/{id}")["name"])

        return read


def site(serve, *ids):
    return serve(lambda request: {"/": list(ids), "/broken": 400}.get(request.path, {"name": "A report"}))


def test_parts_add_up_to_the_whole(serve):
    whole = {"host": site(serve, *"abcde").url}
    run = check_extractor(Reports, whole | {"items_per_part": 2}, whole=whole)
    assert (len(run.parts), len(run.records)) == (3, 10)


def test_an_item_that_fails_halfway_is_named_and_gives_no_record(serve):
    run = run_extractor(Reports, {"host": site(serve, "a", "broken", "b").url})
    assert [urn.rpartition(":")[2] for urn in run.by_urn] == ["a", "a.copy", "b", "b.copy"]
    assert [error.partition(":")[0] for error in run.errors] == ["the report broken"]


@pytest.mark.parametrize(("ids", "paths", "warnings"), [("abc", ["/", "/a"], []), ("", ["/"], [NOTHING_FOUND])])
def test_a_check_reads_the_list_and_one_item(serve, ids, paths, warnings):
    extractor, ctx = load(Reports, {"host": (server := site(serve, *ids)).url})
    extractor.check(ctx)
    assert ([request.path for request in server.requests], work_of(ctx).tally.warnings) == (paths, warnings)


def ask_unless_hidden(server, **options):
    ctx = make_context()
    with HttpClient(ctx, {}, base_url=server.url, **options) as api, api.unless_hidden("no teams", spare="urn:team:"):
        api.get("/teams")
    return work_of(ctx).tally


@pytest.mark.parametrize("status", [403, 404, 451])
def test_what_is_hidden_draws_a_warning_and_is_spared(serve, status):
    tally = ask_unless_hidden(serve(lambda request: status))
    assert (list(tally.spared), tally.errors) == (["urn:team:"], [])
    assert tally.warnings[0].startswith("no teams: GET ")


@pytest.mark.parametrize(
    ("status", "options", "error"),
    [(400, {}, HttpError), (401, {}, Permanent), (403, {"auth": Login(lambda api: api.get("/login"))}, Permanent)],
)
def test_another_refusal_is_not_taken_for_hidden(serve, status, options, error):
    with pytest.raises(error, match=f"answered {status}"):
        ask_unless_hidden(serve(lambda request: status), **options)


def test_requests_are_skipped_until_the_server_seems_down(serve):
    server, ctx, done = serve(lambda request: int(request.path[1:])), make_context(), []
    work_of(ctx).backoff = lambda retries, seconds: None
    with HttpClient(ctx, {}, base_url=server.url) as api, pytest.raises(GaveUp):
        for status in [400, 403, *[500] * 4, 200, *[500] * 9]:
            with api.or_skip(f"item {status}"):
                api.get(f"/{status}")
            done.append(status)
    assert done == [400, 403, *[500] * 4, 200, *[500] * 4]
    assert {error.partition(":")[0] for error in work_of(ctx).tally.errors} == {"item 400", "item 403", "item 500"}


@pytest.mark.parametrize(("body", "found"), [(b'{"error": {"code": 7}}', 7), (b"<html>", None), (b"[]", None)])
def test_a_value_is_found_in_an_error_of_any_form(body, found):
    assert Reply(403, {}, body, {}, "GET /").find("error.code") == found


@pytest.mark.parametrize(("given", "chosen"), [(None, ["a", "b"]), ([], ["a", "b"]), ("c, a", ["c", "a"])])
def test_no_choice_means_the_default(given, chosen):
    schema = BaseConfig.from_dict({"extract": choices_field("What to read.", "abc", "ab")})()
    assert schema.load({"extract": given}) == {"extract": chosen}
    with pytest.raises(ValidationError, match="Must be one of: a, b, c"):
        schema.load({"extract": ["d"]})
