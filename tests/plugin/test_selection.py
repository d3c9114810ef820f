import pytest
from hypothesis import given
from hypothesis import strategies as st

from meteor_tasks.plugin import ConfigError, Selection, split_table_urn, table_urn

LEVELS = ("databases", "schemas", "tables")


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        *[
            (pattern, ("shop", "sales", "orders"), True)
            for pattern in ("orders", "sales.orders", "shop.orders", "ord*")
        ],
        ("shop.sales.*", ("shop", "sales", "orders"), True),
        ("Orders", ("shop", "sales", "orders"), False),
        ("tmp*", ("shop", "tmp", "orders"), False),
        ("shop.*", ("shop", "public", "fs.files"), True),
        ("*.files", ("shop", "public", "fs.files"), True),
        ('"sales.eu".totals', ("shop", "sales.eu", "totals"), True),
        ("a[1]", ("shop", "public", "a[1]"), True),
    ],
)
def test_a_pattern_names_a_table_bare_or_qualified(pattern, path, matches):
    assert Selection({"include": {"tables": [pattern]}, "exclude": {}}, *LEVELS).allows(*path) == matches
    assert Selection({"include": {}, "exclude": {"tables": [pattern]}}, *LEVELS).allows(*path) != matches


def test_an_include_that_matches_nothing_is_an_error():
    selection = Selection({"include": {"schemas": ["sales", "sals"]}, "exclude": {}}, *LEVELS)
    assert selection.allows("shop", "sales", "orders")
    with pytest.raises(ConfigError, match=r"include.schemas: nothing matches sals$"):
        selection.require_matches()


@given(st.tuples(*[st.text('ab."', min_size=1) | st.just("public")] * 3))
def test_a_table_urn_gives_its_names_back_so_no_two_collide(names):
    assert split_table_urn("postgres", "s", table_urn("postgres", "s", *names)) == names
