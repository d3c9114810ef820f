"""Finds the models of LookML projects, and the files that each includes, with their constants filled in."""

import glob
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from meteor_tasks.plugin import Context, Permanent, read_text
from meteor_tasks.plugin.lineage import TEMPLATED
from meteor_tasks.plugin.storage import unreadable

Block = dict[str, Any]

_MAX_BYTES = 16 * 2**20
_CONSTANT = re.compile(r"@\{\s*(\w+)\s*\}")
_USER_ATTRIBUTE = re.compile(r"""\{\{\s*_user_attributes\[\s*\\?['"](\w+)\\?['"]\s*\]\s*\}\}""")
#: How deep one constant may name another.
_CONSTANT_LEVELS = 4
_MODEL = ".model.lkml"


@dataclass
class ModelFiles:
    name: str
    #: In the order in which Looker applies refinements: a file comes after those that it includes.
    files: list[Block] = field(default_factory=list)
    #: Whether one of them could not be read. It may have refined any view.
    is_damaged: bool = False
    #: What it includes that is not there, in the words of a warning.
    absent: set[str] = field(default_factory=set)


class Projects:
    """Each file is read once, and one that cannot be read is reported. The project of `path` has the name ''."""

    def __init__(self, ctx: Context, config: Mapping[str, Any]) -> None:
        self._ctx, self._attributes = ctx, config["user_attributes"]
        self._roots: dict[str, Path] = {"": config["path"], **config["other_projects"]}
        self._closed: list[OSError] = []
        for root in self._roots.values():
            if not root.is_dir():
                raise Permanent(f"{root} is not a folder; give the folder of a LookML project")
            # `glob` silently skips a folder that it cannot list, which may hold any model or refine any view.
            for _, folders, _ in os.walk(root, onerror=self._closed.append):
                folders[:] = [it for it in folders if not it.startswith(".")]
        for error in self._closed:
            ctx.skip("a folder", unreadable(Path(error.filename), error))
        self._find, self._load = cache(self._find_files), cache(self._load_file)
        self._constants = self._read_constants(config["constants"])

    def models(self) -> Iterator[ModelFiles]:
        found: dict[str, tuple[str, str]] = {}
        for project in self._roots:
            for path in self._find(project, f"**/*{_MODEL}"):
                if found.setdefault(name := Path(path).name.removesuffix(_MODEL), (project, path)) != (project, path):
                    self._ctx.skip(str(self._roots[project] / path), f"another file has the model {name} too")
        if not found:
            raise Permanent(f"{self._roots['']} holds no *{_MODEL} file, which says what connection its views use")
        for name, (project, path) in sorted(found.items()):
            self._include(model := ModelFiles(name, is_damaged=bool(self._closed)), project, path, set())
            if model.files == [{}]:
                model.absent.add("nothing: its file is empty")
            yield model

    def _include(self, model: ModelFiles, project: str, path: str, seen: set[tuple[str, str]]) -> None:
        seen.add((project, path))
        if (file := self._load(project, path)) is None:
            model.is_damaged = True
            return
        for written in map(str, file.get("includes", ())):
            other, pattern = project, written
            # An imported project's files may also name their own project after a single slash.
            if written.startswith("//") or (
                project and written.startswith(f"/{project}/") and not (self._roots[project] / project).exists()
            ):
                other, _, pattern = written.lstrip("/").partition("/")
                pattern = f"/{pattern}"
            # With the project's folder as the root, `..` cannot lead out of it.
            pattern = posixpath.normpath(posixpath.join("/", posixpath.dirname(path), pattern)).lstrip("/")
            if other not in self._roots:
                model.absent.add(f"files of {other}: add that to `other_projects`")
            elif (other, pattern) not in seen:
                included = self._find(other, pattern)
                if not (included or "*" in pattern or ".dashboard" in pattern):
                    model.absent.add(f"{written}, which was not found")
                seen.update([] if pattern in included else [(other, pattern)])
                for each in included:
                    if (other, each) not in seen:
                        self._include(model, other, each, seen)
        model.files.append(file)

    def _find_files(self, project: str, pattern: str) -> list[str]:
        pattern = re.sub(r"\*\*(?!/)", "**/*", pattern.removesuffix(".lkml").replace("[", "[[]"))
        return sorted(glob.glob(f"{pattern}.lkml", root_dir=self._roots[project], recursive=True))  # noqa: PTH207

    def _parse(self, path: Path) -> Block | None:
        from meteor_tasks.extractors.looker.syntax import parse

        self._ctx.check_cancelled()
        try:
            text = read_text(path, _MAX_BYTES)
            return parse(_USER_ATTRIBUTE.sub(lambda it: self._attributes.get(it[1], it[0]), text), path)
        except Permanent as error:
            self._ctx.skip("a LookML file", error)
            return None

    def _load_file(self, project: str, path: str) -> Block | None:
        file: Block | None = _filled(self._parse(self._roots[project] / path), self._constants[project])
        return file

    def _read_constants(self, given: dict[str, str]) -> dict[str, dict[str, str]]:
        paths = {project: root / "manifest.lkml" for project, root in self._roots.items()}
        manifests = {project: self._parse(path) or {} for project, path in paths.items() if path.exists()}
        constants = {project: _values(manifests.get(project, {}), "constants") | given for project in paths}
        for project, manifest in reversed(manifests.items()):
            for it in named(manifest, "local_dependencies") + named(manifest, "remote_dependencies"):
                overrides = _filled(_values(it, "override_constants"), constants[project])
                constants.get(it.get("project") or it.get("name", "?"), {}).update(overrides | given)
        return constants


def named(block: Block, key: str) -> list[Block]:
    """The blocks under a key that may be repeated, such as `dimensions`."""
    return [it for it in block.get(key, ()) if isinstance(it, dict)]


def unescaped(text: object) -> str:
    """The value of a quoted string. The parser leaves its backslashes in."""
    return re.sub(r'\\(["\\])', r"\1", text) if isinstance(text, str) else ""


def _values(block: Block, key: str) -> dict[str, str]:
    return {it["name"]: unescaped(it["value"]) for it in named(block, key) if "name" in it and "value" in it}


def _filled(value: Any, constants: Mapping[str, str], levels: int = _CONSTANT_LEVELS) -> Any:
    def constant(match: re.Match[str]) -> str:
        return str(_filled(constants.get(match[1], TEMPLATED), constants, levels - 1)) if levels else TEMPLATED

    if isinstance(value, dict):
        return {key: _filled(it, constants) for key, it in value.items()}
    if isinstance(value, list):
        return [_filled(it, constants) for it in value]
    return _CONSTANT.sub(constant, value) if isinstance(value, str) else value
