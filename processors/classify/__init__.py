import fnmatch
import re
from typing import Any

from marshmallow import ValidationError, fields, validate, validates_schema

from meteor_tasks.plugin import BaseConfig, Context, Entity, Processor, Record
from meteor_tasks.plugin.catalogs import flat_columns, is_any_of, texts_in
from meteor_tasks.processors.classify.builtin import TAGS, ColumnClues, tags_of

_CONDITIONS = ("columns", "tables", "types", "comments")


def _globs(doc: str, key: str | None = None) -> fields.Field[Any]:
    return fields.List(fields.String(), data_key=key, validate=validate.Length(min=1), metadata={"doc": doc})


class Rule(BaseConfig):
    tag = fields.String(
        required=True,
        validate=validate.Length(min=1),
        metadata={"doc": "The tag that the rule gives: a built-in one, or your own.", "example": "pii.email"},
    )
    columns = _globs("Tag the columns with one of these names or dotted paths.")
    tables = _globs("Tag the columns of the tables with one of these names or URNs.")
    types = _globs("Tag the columns with one of these types.")
    comments = _globs("Tag the columns with one of these comments, such as `*confidential*`.")
    exceptions = _globs("Never give this tag to these columns, written as `COLUMN` or `TABLE.COLUMN`.", "except")
    builtin = fields.Boolean(metadata={"doc": "False turns off the built-in rule for this tag."})

    @validates_schema
    def _check_effect(self, rule: dict[str, Any], **_: Any) -> None:
        if "builtin" in rule and rule["tag"] not in TAGS:
            raise ValidationError(f"has no built-in rule; those are {', '.join(TAGS)}", field_name="tag")
        if len(rule) == 1:
            raise ValidationError(f"needs one of {', '.join(_CONDITIONS)}, except or builtin", field_name="tag")


class Classify(Processor):
    """Tags the columns that hold personal data or secrets, judging by their names, types, comments and tables.

    It never sees a row. Tags are added to a column's `tags`, in nested columns too, and existing tags are kept.
    A tag that `annotate` removes stays off, whichever of the two comes first.

    `customer.last_name` and `customer.name` are personal; `product.name`, `store.phone`, `address_id` and
    `email_verified` are not. Names may be in any case or style. The rules know English best, and the commonest words of
    German, French, Spanish, Portuguese, Italian, Dutch and a few other languages.

    | Tag | The column holds |
    |---|---|
    | `pii.name`, `pii.username` | A person's name, or their login or handle. |
    | `pii.email`, `pii.phone` | Their e-mail address, or their phone or fax number. |
    | `pii.address`, `pii.location` | Their street, town or postcode, or their coordinates. |
    | `pii.birth_date` | Their date or year of birth. |
    | `pii.government_id` | A passport, tax, licence or insurance number. |
    | `pii.payment` | A card or bank account number. |
    | `pii.ip_address` | The IP address of their device. |
    | `pii.demographic`, `pii.health` | Their sex, ethnicity, religion, nationality or marital status; their health. |
    | `pii.secret` | A password, its hash, a token or a private key, whether a person's or a system's. |

    ### Your own rules

    A rule tags the columns that meet all of its conditions. Each condition is a list of globs, in any letter case.

    ```yaml
    processors:
      - name: classify
        config:
          rules:
            - {tag: finance.salary, columns: ["*salary*", bonus], tables: ["hr_*"]}  # a tag of your own
            - {tag: pii.email, columns: [smtp_addr], except: [newsletters.sender_email]}  # adjust a built-in rule
            - {tag: pii.location, builtin: false}  # turn off a built-in rule
    ```

    ### How often it is right

    On 373 model-labelled columns of 45 made-up tables, in many styles and 8 languages:

    | Measure | Figure | Count |
    |---|---|---|
    | Precision | 96% | 120 of the 125 tags that it gave were the right ones. |
    | Recall | 80% | 120 of the 150 columns that need a tag got the right one. |

    The columns were labelled before the rules were written, and the rules were tuned on other columns. One model wrote
    both the labels and the rules, so expect lower figures on your own schemas, and do not take a column without a tag
    to be safe. `pytest tests/processors/test_classify.py` recomputes the figures.
    """

    keeps_urns = True
    tags = ("transform",)
    tested_against = "records in memory, and model-labelled columns"

    class Config(BaseConfig):
        builtin = fields.Boolean(load_default=True, metadata={"doc": "False turns off all the built-in rules."})
        rules = fields.List(
            fields.Nested(Rule), load_default=list, metadata={"doc": "Add to the built-in rules, or change them."}
        )

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        rules = config["rules"]
        self._switches = {rule["tag"]: rule["builtin"] for rule in rules if "builtin" in rule}
        conditions = [{key: _any_of(rule[key]) for key in _CONDITIONS if key in rule} for rule in rules]
        self._rules = [(rule["tag"], each) for rule, each in zip(rules, conditions, strict=True) if each]
        self._exceptions = [(rule["tag"], _any_of(rule["exceptions"])) for rule in rules if "exceptions" in rule]

    def process(self, ctx: Context, record: Record) -> Record:
        entity = record.entity
        found = [(item, _column(path, item)) for path, item in flat_columns(entity.properties) if item["name"]]
        if not found:
            return record
        for (item, column), builtin in zip(found, tags_of(entity.name, [column for _, column in found]), strict=True):
            tags = [builtin] if builtin and self._switches.get(builtin, self.config["builtin"]) else []
            tags += [tag for tag, conditions in self._rules if _applies(conditions, entity, column)]
            if tags and (tags := [tag for tag in tags if not self._is_excepted(tag, entity, column)]):
                _add(item, tags)
        return record

    def _is_excepted(self, tag: str, entity: Entity, column: ColumnClues) -> bool:
        name, path = _names(column)
        return any(_matches(globs, name, path, f"{entity.name}.{path}") for of, globs in self._exceptions if of == tag)


def _column(path: str, item: dict[str, Any]) -> ColumnClues:
    full_type = str(item.get("full_type") or item.get("data_type") or "")
    type, comment = str(item.get("data_type") or full_type), str(item.get("description") or "")
    return ColumnClues(tuple(path.strip(".").split(".")), type, full_type, comment)


def _applies(conditions: dict[str, re.Pattern[str]], entity: Entity, column: ColumnClues) -> bool:
    texts = {
        "columns": _names(column),
        "tables": (entity.name, entity.urn),
        "types": (column.type,),
        "comments": (column.comment,),
    }
    return all(_matches(globs, *texts[key]) for key, globs in conditions.items())


def _names(column: ColumnClues) -> tuple[str, str]:
    return column.path[-1], ".".join(column.path)


def _any_of(globs: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(glob.casefold()) for glob in globs))


def _matches(globs: re.Pattern[str], *texts: str) -> bool:
    return any(map(globs.match, map(str.casefold, texts)))


def _add(item: dict[str, Any], tags: list[str]) -> None:
    had = item.get("tags") or []
    had = had if isinstance(had, list) else [had]
    removed = texts_in(item.get("removed_tags"))
    if new := [tag for tag in dict.fromkeys(tags) if tag not in had and not is_any_of(tag, removed)]:
        item["tags"] = had + new
