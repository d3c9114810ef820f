"""The openlineage sink with a `url`."""

from collections.abc import Callable

from meteor_tasks.plugin import Batch, Context, HttpError, Permanent, Record, Rejected
from meteor_tasks.plugin.catalogs import JsonObject, Urn, flow_of, maps_in
from meteor_tasks.plugin.http import ApiSink, Auth, Bearer
from meteor_tasks.sinks.openlineage.events import Translator, has_runs, name_of, supported_urn
from meteor_tasks.sinks.openlineage.marquez import (
    Marquez,
    add_digest,
    as_held,
    digest_of,
    is_held,
    lacks_columns,
    merged_facets,
    require_storable,
)
from meteor_tasks.sinks.openlineage.names import Name

_SIDES = ("inputs", "outputs")


class OpenLineageEndpoint(ApiSink):
    url_key = "url"

    def auth(self) -> Auth | None:
        return Bearer(self.config["token"]) if self.config.get("token") else None

    def open(self, ctx: Context) -> None:
        super().open(ctx)
        self._url: str = self.config["url"].reveal()
        self._marquez = Marquez.behind(ctx, self.api, self._url)

    def check(self, ctx: Context) -> None:
        self.open(ctx)
        self.api.probe()

    def write(self, ctx: Context, batch: Batch) -> None:
        translator = Translator(ctx, self.config["namespaces"])
        listed: dict[Name, JsonObject] = {}
        if self._marquez and self.config["dataset_events"]:
            names = [translator.namer.dataset(urn) for urn in map(supported_urn, batch) if urn and urn.is_dataset]
            listed = self._marquez.listed(names, self.config["concurrency"])

        def send(record: Record, urn: Urn) -> None:
            if urn.is_dataset and self.config["dataset_events"]:
                event = translator.dataset_event(record, urn)
                self._send_dataset(record, event, listed.pop(name_of(event["dataset"]), {}))
            translator.count_unsupported(record, urn)
            if has_runs(record, urn):
                batch.defer(record)

        self._each(batch, send)

    def link(self, ctx: Context, batch: Batch) -> None:
        """Runs go after all datasets, since Marquez builds column lineage only from columns that it has."""
        held: dict[Name, JsonObject] = {}
        translator = Translator(ctx, self.config["namespaces"])

        def send(record: Record, urn: Urn) -> None:
            is_done = True
            for event in translator.run_events(record, urn):
                if not self._marquez:
                    self._post(event)
                    continue
                job, is_whole = name_of(event["job"]), flow_of(record).is_whole
                stored = self._marquez.job(job) if urn.is_dataset or not is_whole else {}
                if not is_whole:
                    _keep_ends(event, stored)
                datasets = _datasets_of(self._marquez, event, held)
                if urn.is_dataset:
                    add_digest(event, datasets)
                is_done &= _complete(ctx, event, datasets)
                # Each run of a view would make a new version of it.
                if not urn.is_dataset or digest_of(event["job"]) != digest_of(stored):
                    self._post(event)
            if not is_done:
                batch.defer(record)

        self._each(batch, send)

    def remove(self, ctx: Context, batch: Batch) -> None:
        translator = Translator(ctx, self.config["namespaces"])

        def send(record: Record, urn: Urn) -> None:
            if urn.is_dataset and self.config["dataset_events"]:
                event = translator.drop_event(urn)
                if self._marquez:
                    # If a dropped dataset returns, it must still have what people wrote about it.
                    held = self._marquez.dataset(name_of(event["dataset"]))
                    event["dataset"] = as_held(event["dataset"], held, is_output=True)
                self._post(event)
            if has_runs(record, urn):
                tests = [translator.namer.tests(urn)] if urn.describes_table else []
                self._remove_jobs(ctx, [translator.namer.job(urn), *tests])

        self._each(batch, send)

    def remove_edges(self, ctx: Context, batch: Batch) -> None:
        """A job's latest run replaces its edges. What is left is the job of a view that has no run any more."""
        translator = Translator(ctx, self.config["namespaces"])

        def send(record: Record, urn: Urn) -> None:
            if self._marquez and urn.is_dataset and has_runs(record, urn):
                flow, job = flow_of(record), translator.namer.job(urn)
                gone = {translator.namer.dataset(end) for end in (*flow.inputs, *flow.outputs)}
                held = self._marquez.job(job)
                ends = {name_of(it) for side in _SIDES for it in maps_in(held.get(side))} - {job}
                if ends and ends <= gone:
                    self._marquez.delete_job(job)

        self._each(batch, send)

    def _each(self, batch: Batch, send: Callable[[Record, Urn], None]) -> None:
        def one(record: Record) -> None:
            if urn := supported_urn(record):
                send(record, urn)
            else:
                batch.skip(record)

        batch.each(one, self.config["concurrency"])

    def _send_dataset(self, record: Record, event: JsonObject, listed: JsonObject) -> None:
        if self._marquez:
            dataset = event["dataset"]
            if listed and is_held(merged_facets(dataset["facets"], record, listed), listed):
                return
            # A write rests on a fresh read, since someone may have edited the dataset after it was listed.
            held = self._marquez.dataset(name_of(dataset))
            dataset["facets"] = merged_facets(dataset["facets"], record, held)
            if is_held(dataset["facets"], held):
                return
        self._post(event)

    def _post(self, event: JsonObject) -> None:
        if self._marquez:
            require_storable(event)
        try:
            reply = self.api.request("POST", self._url, json=event)
        except HttpError as error:
            if error.status in (404, 405):
                raise Permanent(f"{error} (`url` must be the whole endpoint, as in .../api/v1/lineage)") from None
            raise
        if self._marquez and reply.status == 200:
            raise Rejected("Marquez skipped the event; it stores those of datasets from version 0.43")

    def _remove_jobs(self, ctx: Context, jobs: list[Name]) -> None:
        if not self._marquez:
            ctx.warn_count("jobs are gone, but OpenLineage has no event that removes one")
            return
        for job in jobs:
            self._marquez.delete_job(job)


def _keep_ends(event: JsonObject, job: JsonObject) -> None:
    """Adds the inputs and outputs that the job has in Marquez."""
    for side in _SIDES:
        stated = set(map(name_of, event[side]))
        event[side] += [name._asdict() for name in map(name_of, maps_in(job.get(side))) if name not in stated]


def _datasets_of(marquez: Marquez, event: JsonObject, known: dict[Name, JsonObject]) -> dict[Name, JsonObject]:
    """An input is read once per batch. An output is read again, since the event repeats all of its facets."""
    inputs, outputs = (set(map(name_of, event[side])) for side in _SIDES)
    for name in outputs | (inputs - known.keys()):
        known[name] = marquez.dataset(name)
    return {name: known[name] for name in inputs | outputs}


def _complete(ctx: Context, event: JsonObject, datasets: dict[Name, JsonObject]) -> bool:
    """Changes a run's event so that it erases nothing in Marquez. Returns whether Marquez can use all of it."""
    # A mention would bring a dropped dataset back.
    alive = {name: held for name, held in datasets.items() if not held.get("deleted")}
    # Before the outputs repeat other tools' column lineage.
    is_lacking = lacks_columns(event, alive)
    for side in _SIDES:
        mentions = (it for it in event[side] if name_of(it) in alive)
        event[side] = [as_held(it, alive[name_of(it)], is_output=side == "outputs") for it in mentions]
    if len(alive) < len(datasets):
        ctx.warn_count("jobs name a dataset that has been dropped; a run after its return sends that edge")
    elif is_lacking:
        ctx.warn_count(
            "jobs name columns that are not in Marquez yet; they will be linked once those columns have been collected"
        )
    else:
        return True
    return False
