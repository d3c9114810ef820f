from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import orjson
from marshmallow import fields

from meteor_tasks.plugin import (
    Context,
    GaveUp,
    HttpError,
    Missing,
    Permanent,
    PluginError,
    Record,
    Secret,
    Selection,
    Transient,
    parallel_map,
    present,
    selection_fields,
    tuning_field,
)
from meteor_tasks.plugin.clients import DelegatedAuth
from meteor_tasks.plugin.http import (
    Auth,
    Cursor,
    HttpClient,
    Item,
    ItemReader,
    JsonObject,
    ListConfig,
    ListExtractor,
    Page,
    PageRequest,
    Reply,
    pick,
    url_field,
)

_USERS = "/admin/directory/v1/users"


class _Pages(Cursor):
    def after(self, page: Page) -> PageRequest | None:
        # Google leaves `users` out of a page that has none, so only `kind` shows that the reply is a page at all.
        if not page.size and page.body.get("kind") != "admin#directory#users":
            raise Permanent(f"{page.reply.asked} answered with no list of users")
        return super().after(page)


_PAGES = _Pages(
    items="users",
    cursor="nextPageToken",
    param="pageToken",
    size=500,
    size_param="maxResults",
    omits_last_key=True,
    omits_empty_list=True,
)
_QUERY = {"customer": "my_customer", "orderBy": "email", "projection": "full"}
_OUTLINE = {"fields": "kind,nextPageToken,users(id,primaryEmail,orgUnitPath)"}
_ORDERS = [{"sortOrder": "ASCENDING"}, {"sortOrder": "DESCENDING"}]
_READ_WRITE = "https://www.googleapis.com/auth/admin.directory.user"
_READ_ONLY = f"{_READ_WRITE}.readonly"
_RATE_LIMITS = {"userRateLimitExceeded", "rateLimitExceeded", "quotaExceeded"}


class GSuite(ListExtractor):
    """The users of a Google Workspace account, in all its domains.

    A user has `email` and `full_name` and, where there are any, `status` (`suspended` or `archived`), `organizations`,
    `relations`, `custom_schemas` (each as JSON text), `aliases` (joined by commas) and `org_unit_path`. Choose units
    by their paths: `/Sales` is that unit alone, and `/Sales/*` all below it.

    The service account's project needs the Admin SDK API enabled. In the Admin console, delegate the scope
    `https://www.googleapis.com/auth/admin.directory.user.readonly` to the service account's client id. `user_email`
    needs an admin role that may read the users of every unit.

    A run first lists the users' addresses, 500 a request. That list can only be paged from its start or its end, so at
    most two of those requests run at a time. The run's parts then read the pages in full.

    `removals` removes a user whom Google no longer finds, or who now has another primary address.

    ### From Meteor

    - Every page of users is read, and custom schemas arrive.
    - It asks for the read-only scope. It falls back to Meteor's read-write scope if only that one was delegated.
    """

    drivers = {"google.auth": "meteor-tasks[gsuite]"}
    tags = ("directory",)
    tested_against = "a fake, held to Google's discovery document; no real account"
    entities = {"user": "urn:gsuite:{scope}:user:{primary email}"}
    url_key = "base_url"
    part_size_key = "pages_per_part"

    class Config(ListConfig):
        service_account_json = Secret(
            required=True, metadata={"doc": "The content of a service account's key file.", "example": "change-me"}
        )
        user_email = fields.String(
            required=True, metadata={"doc": "The admin to act as.", "example": "admin@example.com"}
        )
        base_url = url_field("The API's URL.", default="https://admin.googleapis.com")
        include, exclude = selection_fields("org_units")  # type: ignore[assignment]
        pages_per_part = tuning_field("How many pages of 500 users one worker reads at a time.", 8)

    def auth(self) -> Auth:
        return DelegatedAuth(self.config, [_READ_ONLY, _READ_WRITE])

    def classify(self, reply: Reply) -> PluginError | None:
        errors = reply.find("error.errors") if reply.status == 403 else None
        reasons = {error.get("reason") for error in errors or ()}
        if reasons & _RATE_LIMITS:
            return Transient("the Directory API's rate limit is used up", reply.retry_after)
        if "accessNotConfigured" in reasons:
            return Permanent("enable the Admin SDK API in the service account's project")
        if "forbidden" in reasons and reply.asked.endswith(_USERS):
            return Permanent(f"{self.config['user_email']} may not list users; give it an admin role that reads them")
        return None

    def items(self, ctx: Context, api: HttpClient) -> Iterator[Item]:
        selection = Selection(self.config, "org_units")
        for query, users in _outline(api):
            if wanted := [[user["id"], user["primaryEmail"]] for user in users if selection.allows(_unit(user))]:
                yield Item(f"the users from {wanted[0][1]} to {wanted[-1][1]}", [query, wanted])
        selection.require_matches()

    def reader(self, ctx: Context, api: HttpClient) -> ItemReader:
        allows = Selection(self.config, "org_units").allows
        return lambda page: (_record(ctx, user) for user in _users(api, *page) if allows(_unit(user)))

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        def why_keep(urn: str) -> str | None:
            email = ctx.split_urn(urn)[1] or urn
            reply = api.request("GET", _path(email), ok=(200, 400, 403, 404))
            # A renamed user's old address stays as an alias.
            is_gone = reply.status == 404 or (reply.status == 200 and reply.json()["primaryEmail"] != email)
            return None if is_gone else "Google still has these users, or does not say that they were deleted"

        with self.connect(ctx) as api:
            missing.keep_each(why_keep, concurrency=4)


def _outline(api: HttpClient) -> list[tuple[JsonObject, list[JsonObject]]]:
    """Each page's query, and the address and the unit of its users, in order.

    A page's token comes only from the page before it. So the list is walked from both its ends, until the two walks
    meet.
    """
    walks = [api.pages(_USERS, _PAGES, _QUERY | _OUTLINE | order, key="primaryEmail") for order in _ORDERS]
    pages: tuple[list[Any], list[Any]] = [], []
    emails, ids, is_done = set(), set(), False
    while not is_done:
        for side, found in enumerate(parallel_map(lambda walk: next(walk, None), walks, 2)):
            page, users = found or (PageRequest(), [])
            # A user who is renamed meanwhile may turn up on both sides, so only an address shows that they have met.
            is_done |= not found or any(user["primaryEmail"] in emails for user in users)
            pages[side].append((page.params | _ORDERS[side], [user for user in users if user["id"] not in ids]))
            emails |= {user["primaryEmail"] for user in users}
            ids |= {user["id"] for user in users}
    return pages[0] + [(query, users[::-1]) for query, users in reversed(pages[1])]


def _users(api: HttpClient, page: JsonObject, wanted: list[list[str]]) -> Iterator[JsonObject]:
    """`wanted` has ids and addresses. Users move between pages, and a token can expire, so any may need a request."""
    try:
        found = {user["id"]: user for user in api.get(_USERS, _QUERY | page).get("users", ())}
    except (HttpError, GaveUp):
        api.ctx.warn_count("users were read one at a time, since Google no longer gave their page", len(wanted))
        found = {}

    def read(user: list[str]) -> JsonObject:
        return found.get(user[0]) or dict(api.get(_path(user[0]), {"projection": "full"}))

    return api.read_each(read, wanted, "the user {0[1]}".format)


def _unit(user: JsonObject) -> str:
    return user.get("orgUnitPath") or "/"


def _path(id_or_email: str) -> str:
    return f"{_USERS}/{quote(id_or_email, safe='')}"


def _record(ctx: Context, user: JsonObject) -> Record:
    properties = pick(user, "organizations", "relations", email="primaryEmail", full_name="name.fullName")
    schemas = sorted((user.get("customSchemas") or {}).items())
    properties |= pick(user, org_unit_path="orgUnitPath") | present(
        status=next((status for status in ("suspended", "archived") if user.get(status)), None),
        custom_schemas={name: orjson.dumps(it, option=orjson.OPT_SORT_KEYS).decode() for name, it in schemas},
        aliases=",".join(user.get("aliases") or ()),
    )
    email = user["primaryEmail"]
    return ctx.record(ctx.urn("user", email), "user", properties.get("full_name") or email, properties)
