from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import chain
from urllib.parse import quote

from marshmallow import fields, validate

from meteor_tasks.extractors.kubernetes.kinds import KINDS
from meteor_tasks.plugin import (
    Context,
    Cursor,
    Edge,
    HttpError,
    Missing,
    Part,
    PluginError,
    Record,
    Transient,
    choices_field,
    chunks,
    parallel_map,
    present,
    tuning_field,
)
from meteor_tasks.plugin.http import HttpClient, JsonObject, ListConfig, Reply, RestExtractor, keep_all_of_other_tenant
from meteor_tasks.plugin.kubernetes import KubernetesConfig, cluster_identity, kubernetes_client

_PAGES = Cursor(
    items="items", cursor="metadata.continue", param="continue", size_param="limit", size=500, omits_last_key=True
)
_NAMESPACE = validate.Regexp(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?\Z", error="must be the name of a namespace")


class Kubernetes(RestExtractor):
    """Namespaces, workloads and services from a Kubernetes cluster.

    Every object has `labels` and `created_at`. All but a namespace have `namespace`, and `controller`, such as
    `CronJob/nightly`, if another object manages them. All that run pods have `containers` and `init_containers`, each
    with a `name` and an `image`. Environment values, commands, annotations, ConfigMaps and Secrets are never collected.

    | Type | Its own properties |
    |---|---|
    | `cluster` | `server`. Its id is a digest of that, its certificate authority and the context's name. |
    | `namespace` | `status`. Its id is its name. |
    | `deployment`, `statefulset` | `replicas`, `ready_replicas`, `strategy`; a StatefulSet's `service_name` |
    | `service` | `type`, `cluster_ip`, `selector`, `ports` |
    | `pod` | `status`, `node_name` |
    | `job` | `completions`, `active`, `succeeded`, `failed` |
    | `cronjob` | `schedule`, `timezone`, `suspended`, `profile.last_scheduled`, `profile.last_succeeded` |

    ### Access

    The cluster is found in the first of: `kubeconfig`, the files in `KUBECONFIG`, the service account of the pod that
    the worker runs in, and `~/.kube/config`. The worker reads those files. A kubeconfig's user may have a token, a
    token file, a client certificate, a password or an `exec` plugin. The worker runs that plugin, in its own
    environment and without a terminal, so use only a kubeconfig that you trust. An `auth-provider` is not run: an OIDC
    `id-token` serves until it expires. A SOCKS proxy is refused, and so are `as-user-extra` and several `as-groups`.

    The account needs `list` on each kind in `extract`, across the cluster. With `namespaces`, it needs that only in
    those, and `get` on the namespaces themselves. The built-in role `view` is enough. A kind that it may not list is
    named and fails the run, and the others are still delivered.

    `removals` removes an object that the cluster no longer finds, which takes `get` on its kind. Once a recipe has
    read two clusters, as after `kubectl config use-context`, it removes nothing until a run has `--allow-removals`.
    The same holds if one cluster gets a new address, certificate authority or context.

    ### From Meteor

    - StatefulSets and CronJobs are read too, unless `extract` leaves them out. The cluster is an entity.
    - A refused list fails the run, and so does a certificate that cannot be used.
    - `exclude` also hides the workloads of a namespace that `namespaces` names.
    - Every page is read, and a named `target_port` is kept.
    """

    drivers = {"kubernetes": "meteor-tasks[kubernetes]"}
    tags = ("infrastructure",)
    tested_against = "a real Kubernetes 1.34 API server, and replies recorded from it"
    entities = {type: f"urn:kubernetes:{{scope}}:{type}:{{id}}" for type in ("cluster", "namespace")}
    entities |= {kind[:-1]: f"urn:kubernetes:{{scope}}:{kind[:-1]}:{{namespace}}/{{name}}" for kind in list(KINDS)[1:]}
    # A Kubernetes Job says nothing of data.
    roles = {"job": "other"}
    edges = {"belongs_to": "workload or service → namespace, namespace → cluster"}
    emits_once = ("cluster",)

    class Config(KubernetesConfig, ListConfig):
        namespaces = fields.List(
            fields.String(validate=_NAMESPACE), load_default=list, metadata={"doc": "Only these namespaces."}
        )
        exclude = fields.List(  # type: ignore[assignment]
            fields.String(), load_default=list, metadata={"doc": "Leave out these namespaces, as names or globs."}
        )
        extract = choices_field("The kinds to read.", KINDS, [kind for kind in KINDS if kind != "pods"])
        namespaces_per_part = tuning_field("How many of `namespaces` one worker reads in one go.", 10)

    def reads_variable(self, name: str) -> bool:
        return name == "KUBECONFIG"

    def connect(self, ctx: Context) -> HttpClient:
        return kubernetes_client(ctx, self.config, self.classify)

    def classify(self, reply: Reply) -> PluginError | None:
        if reply.status == 403 and (said := reply.find("message")):
            return HttpError(f"{said}; grant that, or narrow `extract` or `namespaces`", 403)
        return None

    def check(self, ctx: Context) -> None:
        with self.connect(ctx) as api:
            for kind, namespace in chain.from_iterable(self.parts(ctx)):
                next(_objects(ctx, api, kind, namespace), None)

    def parts(self, ctx: Context) -> list[Part]:
        """Each is some lists, by their kind and their namespace. A list across the cluster is a part of its own."""
        if not self.config["namespaces"]:
            return [[[kind, None]] for kind in self._kinds]
        names = chunks(filter(self._wants, sorted(set(self.config["namespaces"]))), self.config["namespaces_per_part"])
        return [[[kind, name] for name in some for kind in self._kinds] for some in names]

    def records(self, ctx: Context, api: HttpClient, part: Part) -> Iterator[Record]:
        server, id = cluster_identity(ctx, self.config)
        cluster = ctx.record(ctx.urn("cluster", id), "cluster", ctx.scope, {"server": server})
        lists = (self._list(ctx, api, cluster.entity.urn, kind, namespace) for kind, namespace in part)
        # A list across the cluster may be too long to hold in memory, so only those of namespaces are read ahead.
        for records in parallel_map(list, lists, self.config["concurrency"]) if part[0][1] else lists:
            for record in records:
                yield from (record, cluster)  # Never alone, or a run that finds nothing would pass for a good one.

    def _list(self, ctx: Context, api: HttpClient, cluster: str, kind: str, namespace: str | None) -> Iterator[Record]:
        try:
            for item in _objects(ctx, api, kind, namespace):
                if self._wants(item["metadata"].get("namespace") or item["metadata"]["name"]):
                    yield _record(ctx, cluster, kind, item)
        except HttpError as error:
            if error.status == 410:
                raise Transient(f"the list of {kind} expired while its pages were read") from error
            ctx.skip(f"the {kind} of {namespace or 'the cluster'}", error)

    def covers(self, ctx: Context, urn: str) -> bool:
        type, id = ctx.split_urn(urn)
        return type == "cluster" or (f"{type}s" in self._kinds and self._wants(id.partition("/")[0]))

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        def why_keep(urn: str) -> str | None:
            type, id = ctx.split_urn(urn)
            if f"{type}s" not in KINDS:
                return "the cluster cannot be asked about them"
            # A proxy such as Teleport leaves out of a list what the account may not see.
            namespace, _, name = id.rpartition("/")
            try:
                api.get(f"{_path(f'{type}s', namespace)}/{quote(name, safe='')}")
            except HttpError as error:
                return None if error.status == 404 else "the account may not `get` them, to see if they are gone"
            return "the cluster still has them"

        this = ctx.urn("cluster", cluster_identity(ctx, self.config)[1])
        reason = "an earlier run read another cluster, or this one by another address or context"
        keep_all_of_other_tenant(ctx, missing, "cluster", reason, this=this)
        with self.connect(ctx) as api:
            missing.keep_each(why_keep, self.config["concurrency"])

    @property
    def _kinds(self) -> list[str]:
        return [kind for kind in KINDS if kind in self.config["extract"]]

    def _wants(self, namespace: str) -> bool:
        is_excluded = any(fnmatchcase(namespace, glob) for glob in self.config["exclude"])
        return namespace in (self.config["namespaces"] or [namespace]) and not is_excluded


def _path(kind: str, namespace: str | None) -> str:
    return KINDS[kind].group + (f"/namespaces/{quote(namespace, safe='')}" if namespace else "") + f"/{kind}"


def _objects(ctx: Context, api: HttpClient, kind: str, namespace: str | None) -> Iterator[JsonObject]:
    if kind != "namespaces" or not namespace:
        yield from api.items(_path(kind, namespace), _PAGES)
    elif (reply := api.request("GET", f"{_path(kind, None)}/{namespace}", ok=(200, 404))).status == 200:
        yield reply.json()
    else:
        ctx.warn(f"the cluster has no namespace '{namespace}'")


def _record(ctx: Context, cluster: str, kind: str, item: JsonObject) -> Record:
    type, metadata = kind[:-1], item["metadata"]
    name, namespace = metadata["name"], metadata.get("namespace")
    urn = ctx.urn(type, f"{namespace}/{name}" if namespace else name)
    owners = (
        f"{each['kind']}/{each['name']}" for each in metadata.get("ownerReferences", ()) if each.get("controller")
    )
    properties = present(namespace=namespace, controller=next(owners, None))
    properties |= {"labels": metadata.get("labels") or {}, "created_at": metadata["creationTimestamp"]}
    properties |= KINDS[kind].describe(item.get("spec") or {}, item.get("status") or {})
    edge = Edge("belongs_to", urn, ctx.urn("namespace", namespace) if namespace else cluster)
    return ctx.record(urn, type, name, properties, [edge])
