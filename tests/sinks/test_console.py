from meteor_tasks.plugin import Edge, Entity, Record
from meteor_tasks.sinks.console import Console
from meteor_tasks.testing import check_plugin, run_sink

MARKDOWN = """\
## orders

| Field | Value |
| --- | --- |
| URN | `urn:a` |
| Type | table |
| Source | pg |
| Description | a \\| b<br>c |

### Properties

- **labels**:
  - **deep**: {"x":1}
- **rows**: 12345678901234567890

### Columns

| Data Type | Name |
| --- | --- |
|  | id |
| text, int | note |

### Edges

| Type | Source URN | Target URN |
| --- | --- | --- |
| references | `urn:a` | `urn:b` |

---

"""


def test_contract():
    check_plugin(Console)


def test_markdown_escapes_what_would_break_a_table(capfd):
    columns = [{"name": "id"}, {"name": "note", "data_type": ["text", "int"]}]
    properties = {"rows": 12345678901234567890, "labels": {"deep": [{"x": 1}]}, "columns": columns}
    record = Record(
        Entity("urn:a", "table", "orders", "pg", "a | b\nc", properties), [Edge("references", "urn:a", "urn:b")]
    )
    run_sink(Console, {"format": "markdown"}, [record])
    assert capfd.readouterr().out == MARKDOWN
