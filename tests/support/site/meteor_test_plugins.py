"""Plugins for tests and benchmarks. This folder on PYTHONPATH installs them, as a third party's would be."""

import hashlib
import json
import os
import signal
import threading
import time
from datetime import timedelta
from itertools import count
from pathlib import Path

from marshmallow import fields

from meteor_tasks.plugin import (
    BaseConfig,
    Edge,
    Extractor,
    LocalPath,
    Permanent,
    Processor,
    Record,
    Secret,
    StreamingSink,
    Transient,
    YamlFile,
)
from meteor_tasks.sinks.file import File


class TrapConfig(BaseConfig):
    """The first `times` that a plugin passes the point `at`, it leaves a file in `folder` and does `action`."""

    folder = LocalPath(required=True)
    at = fields.String(required=True)
    action = fields.String(required=True)
    times = fields.Integer(load_default=1)
    after = fields.Float(load_default=0)


class Trapped(BaseConfig):
    trap = fields.Nested(TrapConfig)
    password = Secret()


def passing(config, point):
    trap = config.get("trap")
    if not trap or trap["at"] not in (str(point), "*"):
        return
    for hit in count():
        try:
            with (trap["folder"] / f"hit.{hit}").open("x") as file:
                file.write(str(os.getpid()))
            break
        except FileExistsError:
            continue
    if hit >= trap["times"]:
        return
    time.sleep(trap["after"])
    secret = config["password"].reveal() if "password" in config else ""
    match trap["action"]:
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "kill_worker":
            os.killpg(os.getpgrp(), signal.SIGKILL)
        case "freeze":
            os.killpg(os.getpgrp(), signal.SIGSTOP)
            # The signal goes to the main thread, and this one would run on until that gets a core.
            time.sleep(1)
        case "wait":
            while not (trap["folder"] / "go").exists():
                time.sleep(0.02)
        case "hang":
            threading.Event().wait()
        case "transient":
            raise Transient(f"busy {secret}")
        case "permanent":
            raise Permanent(f"refused {secret}")
        case "bug":
            raise KeyError(secret)
        case "exit":
            raise SystemExit(3)
        case "import":
            import no_such_driver  # noqa: F401


def filler(number, length):
    """A quarter of it is random, so that it does not compress to nothing."""
    return hashlib.shake_128(str(number).encode()).hexdigest(length // 8).ljust(length, ".")


class Numbers(Extractor):
    """Records numbered from 0. `generation` names a file whose text goes into each, to change the source."""

    drivers = {"no_such_driver": "meteor-test-plugins[driver]"}

    class Config(Trapped):
        parts = fields.Integer(load_default=1)
        per_part = fields.Integer(load_default=10)
        padding = fields.Integer(load_default=0)
        seconds = fields.Float(load_default=0)
        generation = LocalPath()
        log = LocalPath()

    def parts(self, ctx):
        passing(self.config, "plan")
        return range(self.config["parts"])

    def extract(self, ctx, part):
        config = self.config
        generation = config["generation"].read_text() if "generation" in config else ""
        self._note("+")
        try:
            for number in range(part * config["per_part"], (part + 1) * config["per_part"]):
                passing(config, number)
                if config["seconds"]:
                    time.sleep(config["seconds"] / config["per_part"])
                properties = {"generation": generation, "padding": filler(number, config["padding"])}
                yield ctx.record(ctx.urn("number", number), "number", str(number), properties)
        finally:
            self._note("-")

    def _note(self, sign):
        if "log" in self.config:
            with self.config["log"].open("a") as log:
                log.write(sign)


class Owned(Numbers):
    """Each hundredth number brings an owner, `o0` to `o6` in turn, who names the part that met them."""

    emits_once = ("owner",)

    def parts(self, ctx):
        ctx.share("greeting", b"hello")
        return super().parts(ctx)

    def extract(self, ctx, part):
        for record in super().extract(ctx, part):
            yield record
            if (number := int(record.entity.name)) % 100 == 0:
                name, properties = f"o{number // 100 % 7}", {"part": part, "heard": ctx.shared("greeting").decode()}
                yield ctx.record(ctx.urn("owner", name), "owner", name, properties)

    def after_parts(self, ctx):
        passing(self.config, "after_parts")
        self._note("." if ctx.shared("nothing") is None else "?")


class Busy(Numbers):
    """Keeps a core busy until a second process has begun a part. That one passes the point `child`."""

    def parts(self, ctx):
        ctx.share("parent", str(os.getpid()).encode())
        return super().parts(ctx)

    def extract(self, ctx, part):
        if int(ctx.shared("parent")) != os.getpid():
            Path(f"child.{os.getpid()}").touch()
            ctx.hide("a-session-token")
            ctx.log.warning("a child has a-session-token")
            passing(self.config, "child")
        while not any(Path().glob("child.*")):
            ctx.check_cancelled()
            sum(range(1_000_000))
        yield from super().extract(ctx, part)


class Heavy(Numbers):
    """Says that its parts are heavy, and only waits, until two processes have each begun one."""

    def are_heavy(self, parts):
        return True

    def extract(self, ctx, part):
        Path(f"reader.{os.getpid()}").touch()
        while len(list(Path().glob("reader.*"))) < 2:
            ctx.sleep(0.02)
        yield from super().extract(ctx, part)


class Listed(Extractor):
    """The entities in a JSON file: `{name: {"edges": [names], "warn": true, ...properties}}`. `a'` is `a` again.

    One with `"hidden": true` is not listed, and is not confirmed to be gone. One called `forgotten_5_x` is kept for 5
    seconds after it was first missed.
    """

    class Config(Trapped):
        path = LocalPath(required=True)
        exclude = fields.List(fields.String(), load_default=list)

    def extract(self, ctx, part):
        for name, properties in json.loads(Path(self.config["path"]).read_text()).items():
            passing(self.config, name)
            urn = ctx.urn("table", name.rstrip("'"))
            edges = [
                Edge(properties.get("edge_type", "references"), urn, ctx.urn("table", other))
                for other in properties.pop("edges", [])
            ]
            if properties.get("warn"):
                ctx.warn(f"{name} vanished", spare=urn)
            elif name not in self.config["exclude"] and not properties.get("hidden"):
                yield ctx.record(urn, "table", name, properties, edges)

    def covers(self, ctx, urn):
        return urn.rpartition(":")[2] not in self.config["exclude"]

    def keeps_unseen_for(self, ctx, urn):
        seconds = urn.partition("forgotten_")[2].partition("_")[0]
        return timedelta(seconds=float(seconds)) if seconds else None

    def confirm_removals(self, ctx, missing):
        assert not missing.kept, "an extractor takes what is kept for a sign that something is hidden from it"
        passing(self.config, "confirm")
        listed = json.loads(Path(self.config["path"]).read_text())
        for urn in missing:
            if listed.get(urn.rpartition(":")[2], {}).get("hidden"):
                missing.keep(urn, "the account may not see them")


class Replayed(Extractor):
    """The records of an NDJSON file."""

    class Config(BaseConfig):
        path = LocalPath(required=True)

    def extract(self, ctx, part):
        with Path(self.config["path"]).open("rb") as lines:
            yield from map(Record.from_json, lines)


class ListedOwners(Listed):
    """One table, with the owners that a JSON file lists. Those in a map are hidden. None is confirmed to be gone."""

    emits_once = ("user",)

    def extract(self, ctx, part):
        urn, names = ctx.urn("table", "a"), json.loads(Path(self.config["path"]).read_text())
        yield ctx.record(urn, "table", "a", {}, [Edge("owned_by", urn, ctx.urn("user", it)) for it in names])
        yield from (ctx.record(ctx.urn("user", it), "user", it, {}) for it in names if isinstance(names, list))

    def confirm_removals(self, ctx, missing):
        missing.keep_each(lambda urn: "the server cannot say")


class Mark(Processor):
    """Adds a `+` to the name, which shows a record that was processed twice."""

    Config = Trapped

    def process(self, ctx, record):
        passing(self.config, record.entity.name)
        record.entity.name += "+"
        return record


class Note(BaseConfig):
    name = fields.String(required=True)
    text = fields.String(required=True)


class Notes(Processor):
    """Describes the records that a file names."""

    class Config(BaseConfig):
        path = YamlFile(fields.List(fields.Nested(Note)), required=True)

    def process(self, ctx, record):
        file = self.config["path"]
        for number, note in enumerate(file.value):
            ctx.suspect(str(number), f"{file.where(number)}: matched nothing")
            if note["name"] == record.entity.name:
                ctx.clear(str(number))
                record.entity.description = note["text"]
        return record


class Tape(StreamingSink):
    """Appends a line for each call: what was asked, and the records' names."""

    class Config(Trapped):
        path = LocalPath(required=True)
        seconds = fields.Float(load_default=0)

    def write(self, ctx, batch):
        for record in batch:
            passing(self.config, record.entity.name)
        time.sleep(self.config["seconds"])
        self._note("write", [record.entity.name for record in batch])

    def remove(self, ctx, batch):
        passing(self.config, "remove")
        self._note("remove", [record.entity.name for record in batch])
        passing(self.config, "removed")

    def remove_edges(self, ctx, batch):
        self._note("unlink", [f"{r.entity.name}>{e.target_urn.rpartition(':')[2]}" for r in batch for e in r.edges])

    def destination(self):
        return str(self.config["path"])

    def _note(self, verb, names):
        handle = os.open(self.config["path"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(handle, f"{json.dumps([verb, names])}\n".encode())
        os.close(handle)


class OneByOne(Tape):
    """Settles each record by itself. It passes the point `every` each time that one call has sent so many."""

    class Config(Tape.Config):
        every = fields.Integer(required=True)

    def write(self, ctx, batch):
        for sent, record in enumerate(batch):
            if sent == self.config["every"]:
                passing(self.config, "every")
            self._note("write", [record.entity.name])
            batch.accept(record)


class Strict(Tape):
    """Like a catalog in which an edge needs both its ends, which are the names on its tape."""

    def write(self, ctx, batch):
        super().write(ctx, batch)
        for record in batch:
            if record.edges:
                batch.defer(record)

    def link(self, ctx, batch):
        calls = map(json.loads, self.config["path"].read_text().splitlines())
        held = {name for verb, names in calls if verb == "write" for name in names}
        for record in batch:
            passing(self.config, f"link {record.entity.name}")
            if all(edge.target_urn.rpartition(":")[2] in held for edge in record.edges):
                self._note("link", [record.entity.name])
            else:
                ctx.warn_count("edges wait for their other end")
                batch.defer(record)


class TrappedFile(File):
    """The file sink, with traps as it reads its output, half way through its commit, and just after that."""

    class Config(File.Config, Trapped):
        pass

    def previous(self, ctx):
        passing(self.config, "previous")
        return super().previous(ctx)

    def commit(self, ctx, chunks):
        def trapped():
            for chunk in chunks:
                yield chunk
                passing(self.config, "writing")

        location = super().commit(ctx, trapped())
        passing(self.config, "written")
        return location


class BlindFile(File):
    """A file in a form that its sink cannot read back."""

    def previous(self, ctx):
        return None
