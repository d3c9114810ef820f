"""What we write as YAML must read back the same, whichever version of YAML the reader follows."""

import json

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from meteor_tasks.plugin.storage import yaml_list
from tests.support.servers import module

#: Whole values that some reader takes for no text, YAML's own syntax, and characters that need care.
WORDS = "y N yes No ON off True FALSE null Null ~ = << 1 -0 1e3 0o17 0x1F 017 1_000 1:30 .5 1. .inf .NaN 2026-01-31"
SYNTAX = [*"-?:,[]{}#&*!|>'\"%@`\\_/aé \t\n\r\0\x7f\x85\xa0\u2028\u2029\ufeff\uffff😀", "---", "...", ": ", " #", "- "]
PIECES = [*WORDS.split(), *SYNTAX, "語" * 240, "x" * 1100]
TEXT = st.lists(st.sampled_from(PIECES), max_size=4).map("".join) | st.text()
SCALARS = TEXT | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8)
PAIRS = [start + piece + end for piece in PIECES for start in ("", "a") for end in ("", "a")]


@pytest.fixture(scope="module", params=["libyaml", "PyYAML", "YAML 1.2"])
def read(request):
    if request.param == "YAML 1.2":
        return module("ruamel.yaml").YAML(typ="safe", pure=True).load
    return lambda data: yaml.load(data, yaml.CSafeLoader if request.param == "libyaml" else yaml.SafeLoader)


@given(items=st.lists(VALUES, min_size=1, max_size=3))
@example(items=[PAIRS, {text: [text] for text in PAIRS}, {text: {text: text} for text in PIECES}])
@example(items=[1e20, 1e-7, -0.0, 1.5e300, 2**63, [[], {}, [[{}]]]])
def test_any_json_data_reads_back_the_same(read, items):
    # As JSON, since Python takes 1, 1.0 and True for equal.
    assert json.dumps(read(yaml_list(items)), sort_keys=True) == json.dumps(items, sort_keys=True)


def test_it_is_in_block_style_with_sorted_keys_and_quotes_only_where_they_are_needed():
    column = {"name": "größe", "type": "numeric(18, 4)", "default": "0", "is_nullable": True, "tags": []}
    assert yaml_list([{"urn": "urn:a:b", "sql": "SELECT\n1", "about": {"columns": [column]}}, "no"]).decode() == (
        "- about:\n"
        "    columns:\n"
        "    - default: '0'\n"
        "      is_nullable: true\n"
        "      name: größe\n"
        "      tags: []\n"
        "      type: numeric(18, 4)\n"
        '  sql: "SELECT\\n1"\n'
        "  urn: urn:a:b\n"
        "- 'no'\n"
    )
