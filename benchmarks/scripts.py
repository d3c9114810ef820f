"""What the script processor takes for a record, beside the same work in plain Python.

Usage: python benchmarks/scripts.py
"""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

from meteor_tasks.plugin import Entity, Record
from meteor_tasks.processors.script import Script
from meteor_tasks.testing import load

RENAME = 'entity.name = entity.name + " [" + entity.source + "]"'
PII = """
text := import("text")
for column in entity.properties.columns {
  name := text.to_lower(column.name)
  for word in ["email", "phone", "ssn", "address"] {
    if text.contains(name, word) { column.pii = true }
  }
}
"""


def rename(record: Record) -> Record:
    record.entity.name = f"{record.entity.name} [{record.entity.source}]"
    return record


def mark_pii(record: Record) -> Record:
    for column in record.entity.properties["columns"]:
        name = column["name"].lower()
        for word in ["email", "phone", "ssn", "address"]:
            if word in name:
                column["pii"] = True
    return record


def measure(records: int = 2000, rounds: int = 5) -> dict[str, dict[str, float]]:
    """Microseconds of processor time a record of 20 columns, as `{"rename" | "pii": {"script", "python"}}`.

    Each is the median of `rounds`, and covers a whole step: reading the record's JSON, converting it for the
    script and back, and writing the JSON.
    """
    names = [f"{'Email' if n % 5 == 0 else 'Amount'}_{n}" for n in range(20)]
    columns = [{"name": name, "data_type": "varchar", "is_nullable": True, "length": 255} for name in names]
    entity = Entity("urn:postgres:bench:table:shop.orders", "table", "orders", "postgres", "", {"columns": columns})
    line = Record(entity).to_json()

    def timed(change: Callable[[Record], Record]) -> float:
        start = time.thread_time()
        for _ in range(records):
            change(Record.from_json(line)).to_json()
        return (time.thread_time() - start) / records * 1e6

    results = {}
    for name, text, plain in (("rename", RENAME, rename), ("pii", PII, mark_pii)):
        processor, ctx = load(Script, {"engine": "tengo", "script": text})
        scripted = partial(processor.process, ctx)
        assert scripted(Record.from_json(line)) == plain(Record.from_json(line)) != Record.from_json(line)
        script_times, python_times = zip(*((timed(scripted), timed(plain)) for _ in range(rounds)), strict=True)
        results[name] = {"script": median(script_times), "python": median(python_times)}
    return results


if __name__ == "__main__":
    for name, took in measure().items():
        ratio = took["script"] / took["python"]
        print(f"{name}: {took['script']:.1f} µs a record; plain Python {took['python']:.1f} µs; ratio {ratio:.1f}")
