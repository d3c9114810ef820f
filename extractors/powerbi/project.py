"""Finds the semantic models and reports in a folder of project files, and reads them."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from meteor_tasks.extractors.powerbi.files import MAX_FILE_BYTES, files_in, read_json
from meteor_tasks.extractors.powerbi.m_sources import Sources, settings_in
from meteor_tasks.extractors.powerbi.model import Model
from meteor_tasks.extractors.powerbi.model_records import model_record, table_and_measure_records
from meteor_tasks.extractors.powerbi.names import Names
from meteor_tasks.extractors.powerbi.report_records import report_record
from meteor_tasks.extractors.powerbi.reports import read_report
from meteor_tasks.extractors.powerbi.tmdl import read_tmdl
from meteor_tasks.plugin import ConfigError, Context, Part, Permanent, Record, Rejected, read_text
from meteor_tasks.plugin.dashboards import known_form
from meteor_tasks.plugin.http import JsonObject, dig

_MODEL_FILES = {"definition.pbism", "definition.pbidataset", "model.tmdl"}
_MODEL_FOLDERS = (".SemanticModel", ".Dataset")
_MODEL_PARTS = {"definition", "model.bim"}
_REPORT_PARTS = {"definition", "report.json"}


class Project:
    def __init__(self, ctx: Context, config: Mapping[str, Any]) -> None:
        self._ctx = ctx
        self._root: Path = config["path"]
        self._published: dict[str, str] = config.get("published_models", {})

    def parts(self) -> list[Part]:
        """Each is a model with its reports, as paths inside the root. A report on no model here is a part alone."""
        models, reports = self._find()
        if not models and not reports:
            raise Permanent(f"{self._root} holds no Power BI project: save the .pbix file as a project (.pbip)")
        parts = {it: list[str]() for it in map(self._inside, models)}
        by_id = {self._id(it): it for it in parts}
        if absent := sorted(set(self._published.values()) - by_id.keys()):
            raise ConfigError(f"published_models: {self._root} has no semantic model {', '.join(absent)}")
        # Projects are written on Windows, where a path may be in any case.
        by_path, alone = {str(it).casefold(): self._inside(it) for it in models}, list[Part]()
        for report in reports:
            model = None
            with suppress(Permanent, Rejected), known_form("it"):  # The report's own part names the error.
                reference = _reference(report)
                if path := dig(reference, "byPath.path"):
                    model = by_path.get(os.path.normpath(report / path.replace("\\", "/")).casefold())
                for name in self._published.keys() & _published_as(reference):
                    model = by_id[self._published[name]]
            if model:
                parts[model].append(self._inside(report))
            else:
                alone.append((None, [self._inside(report)]))
        return [*parts.items(), *alone]

    def records(self, part: Part, sources: Sources) -> Iterator[Record]:
        ctx, (model, reports), names = self._ctx, part, None
        if model:
            with self._or_skip(f"the semantic model {self._id(model)}"), known_form(str(self._root / model)):
                names = Names(ctx, Model(self._id(model), self._name(model), _definition(self._root / model)))
        if names:
            yield model_record(ctx, names)
            yield from table_and_measure_records(ctx, names, sources)
        for path in reports:
            ctx.check_cancelled()
            with self._or_skip(f"the report {self._id(path)}"):
                target = self._id(model) if model else self._published_model(path)
                urn, report = target and ctx.urn("semantic_model", target), read_report(ctx, self._root / path)
                yield report_record(ctx, self._id(path), self._name(path), report, urn, names)

    def _find(self) -> tuple[list[Path], list[Path]]:
        if not self._root.is_dir():
            raise Permanent(f"{self._root} is not a folder on this host; give the folder that holds the project")
        models, reports = [], []
        walk = os.walk(os.path.normpath(self._root), onerror=lambda it: self._ctx.skip(it.filename, it.strerror))
        for name, folders, files in walk:
            folder, held = Path(name), {*files, *folders}
            if "definition.pbir" in files or (name.endswith(".Report") and _REPORT_PARTS & held):
                reports.append(folder)
            elif _MODEL_FILES & held or (name.endswith(_MODEL_FOLDERS) and _MODEL_PARTS & held):
                models.append(folder)
            else:
                models += [folder / it for it in sorted(files) if it.endswith(".bim") and not it.startswith(".")]
                folders[:] = sorted(it for it in folders if not it.startswith("."))
                continue
            folders.clear()
        return models, reports

    def _published_model(self, report: str) -> str | None:
        """The id of the model in the service that a report connects to."""
        id, name = _published_as(_reference(self._root / report))
        fix = f"; if it is, add '{name or id}' to `published_models`" if id or name else ""
        self._ctx.warn(f"the report {self._id(report)} uses a semantic model that is not known to be under `path`{fix}")
        return id

    def _inside(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._root)).as_posix()

    def _id(self, path: str) -> str:
        return re.sub(r"\.(SemanticModel|Dataset|Report)\Z", "", self._root.name if path == "." else path)

    def _name(self, path: str) -> str:
        platform = self._root / path / ".platform"
        name = dig(read_json(platform), "metadata.displayName") if platform.exists() else None
        return str(name or self._id(path).rpartition("/")[2].removesuffix(".bim"))

    @contextmanager
    def _or_skip(self, what: str) -> Iterator[None]:
        try:
            with known_form("it"):
                yield
        except (Permanent, Rejected, OSError) as error:
            self._ctx.skip(what, error)


def _reference(report: Path) -> JsonObject:
    return read_json(report / "definition.pbir").get("datasetReference") or {}


def _published_as(reference: JsonObject) -> tuple[str | None, str | None]:
    """The id and the name that a report's model has in the service."""
    settings = settings_in(dig(reference, "byConnection.connectionString"))
    id = settings.get("semanticmodelid") or dig(reference, "byConnection.pbiModelDatabaseName")
    return id, settings.get("initial catalog")


def _definition(path: Path) -> JsonObject:
    bim = path if path.is_file() else path / "model.bim"
    if bim.exists():
        model: JsonObject = read_json(bim)["model"]
        return model
    folder = path / "definition" if (path / "definition").exists() else path
    # Translations are large, and hold no lineage.
    files = list(files_in(folder, ".tmdl", skipped=("cultures", "TMDLScripts")))
    if not files:
        raise Rejected(f"{path} has neither TMDL files nor a model.bim")
    return read_tmdl((str(it), read_text(it, MAX_FILE_BYTES)) for it in files)
