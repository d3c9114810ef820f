"""The extractors that describe files on a disk."""

import shutil
from contextlib import contextmanager
from functools import partial

import yaml

from benchmarks.plugins import made_up
from benchmarks.plugins.rows import plugin_row, script, to_file
from tests.support.project import plugin

_CSV_FLOOR = """
import csv, pathlib

for file in pathlib.Path("input").iterdir():
    with file.open(newline="") as lines:
        next(csv.reader(lines))
"""
_YAML_FLOOR = """
import pathlib, yaml

for file in pathlib.Path("input").iterdir():
    yaml.load(file.read_bytes(), yaml.CBaseLoader)
"""


def local_files(rig):
    yield plugin_row(rig, "`csv`, {:,} files", 100, partial(_sides, rig, _csv, _CSV_FLOOR))
    yield plugin_row(rig, "`openapi`, {:,} documents of 20 paths", 10, partial(_sides, rig, _openapi, _YAML_FLOOR))
    work = "`application_yaml`, with {:,} inputs and outputs"
    yield plugin_row(rig, work, 1000, partial(_sides, rig, _application, _YAML_FLOOR))


@contextmanager
def _sides(rig, make, floor, size):
    """`make` gives the source, and the text of each file. Each file is one record."""
    source, texts = make(size)
    (folder := rig.folder / "input").mkdir()
    for name, text in texts.items():
        (folder / name).write_text(text)
    yield to_file(rig, source, len(texts)), script(rig, floor)
    shutil.rmtree(folder)


def _csv(size):
    def text(n):
        names = ["id", *made_up.fields(n)]
        rows = ([(k, f"Town {k}", f"2026-01-{1 + k % 28:02}")[at % 3] for at in range(len(names))] for k in range(200))
        return "".join(",;\t"[n % 3].join(map(str, row)) + "\n" for row in (names, *rows))

    return plugin("csv", path="input"), {f"{made_up.name(n)}.csv": text(n) for n in range(size)}


def _openapi(size):
    def operation(n, verb):
        content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{made_up.name(n)}"}}}
        responses = {"200": {"description": "It worked.", "content": content}}
        return {"summary": made_up.text(n)[:60], "operationId": f"{verb}_{made_up.name(n)}", "responses": responses}

    def document(n):
        numbers = range(20 * n, 20 * n + 20)
        paths = {f"/{made_up.name(k)}": {verb: operation(k, verb) for verb in ("get", "put")} for k in numbers}
        schemas = {
            made_up.name(k): {"properties": {it: {"type": "string"} for it in made_up.fields(k)}} for k in numbers
        }
        info = {"title": made_up.name(n), "version": "1.0"}
        return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": schemas}}

    texts = {f"{n}.yaml": yaml.dump(document(n), Dumper=yaml.CSafeDumper) for n in range(size)}
    return plugin("openapi", source="input/*.yaml"), texts


def _application(size):
    urns = [f"urn:postgres:prod:table:shop.{made_up.name(n)}" for n in range(size)]
    text = yaml.dump({"name": "shop", "id": "1", "inputs": urns[::2], "outputs": urns[1::2]}, Dumper=yaml.CSafeDumper)
    return plugin("application_yaml", file="input/application.yaml"), {"application.yaml": text}
