import pytest

from meteor_tasks.plugin import Permanent
from meteor_tasks.plugin.http import HttpClient, Login
from meteor_tasks.testing import make_context, work_of


def read_each(server, statuses, concurrency=1, **options):
    """The server answers each item with the status that the item is."""
    server.answer = lambda request: (status := int(request.path[1:]), {"status": status})
    with HttpClient(ctx := make_context(), {}, base_url=server.url, **options) as api:
        read = api.read_each(lambda status: api.get(f"/{status}")["status"], statuses, "item {}".format, concurrency)
        return list(read), work_of(ctx).tally


@pytest.mark.parametrize("concurrency", [1, 4])
def test_an_unreadable_item_is_named_and_the_rest_arrive_in_order(serve, concurrency):
    found, tally = read_each(serve(), [200, 403, 201, 404, 400, 202], concurrency)
    assert found == [200, 201, 202]
    assert [error.partition(":")[0] for error in tally.errors] == ["item 403", "item 400"]
    assert tally.warnings == ["item 404 was listed, but the server no longer finds it"]


def test_only_failures_in_a_row_end_the_reading(serve):
    assert read_each(serve(), [401] * 4 + [200] + [401] * 4)[0] == [200]
    with pytest.raises(Permanent, match="5 items in a row could not be read"):
        read_each(server := serve(), [401] * 50)
    assert len(server.requests) == 5


def test_a_refused_login_ends_the_reading_at_once(serve):
    with pytest.raises(Permanent, match=r"^the login failed"):
        read_each(serve(), [200, 200], auth=Login(lambda api: api.get("/401")))
