"""Names, texts, queries and documents that differ from one number to the next, and are the same in each run."""

from random import Random

_WORDS = "order customer product invoice payment account region store event session item price stock plan".split()  # noqa: SIM905
_QUERIES = (
    "SELECT {0}, sum({1}) FROM {table} WHERE {2} = 'x' GROUP BY {0}",
    "SELECT a.{0}, b.{1} FROM {table} a JOIN {other} b ON a.{2} = b.{2} ORDER BY 1 LIMIT 100",
    "WITH recent AS (SELECT {0}, {1} FROM {table} WHERE {2} > now()) SELECT {0}, count({1}) FROM recent GROUP BY 1",
    "SELECT {0}, CASE WHEN {1} > 0 THEN {2} END AS shown FROM {table} WHERE {1} IN (SELECT id FROM {other} o)",
)


def name(n):
    return f"{'_'.join(Random(n).sample(_WORDS, 2))}_{n}"


def fields(n):
    """From 5 to 30 names."""
    rng = Random(n)
    return [f"{rng.choice(_WORDS)}_{k}" for k in range(rng.randint(5, 30))]


def text(n):
    """From 20 to 600 words, and a URN."""
    rng = Random(n)
    return f"{' '.join(rng.choices(_WORDS, k=rng.randint(20, 600)))} urn:postgres:prod:table:shop.{name(n)}."


def query(n):
    return _QUERIES[n % len(_QUERIES)].format(*fields(n), table=name(n % 500), other=name(n % 37))


def document(n, number):
    """One of the documents of collection `n`. Each lacks some of its fields."""
    values = (number, f"text {number}", number / 7, True, None, {"city": "x", "zip": number}, ["a", "b"], [{"sku": 1}])
    return {key: values[k % len(values)] for k, key in enumerate(fields(n)) if (number + k) % 11}
