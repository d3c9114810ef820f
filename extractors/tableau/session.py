"""Signing in to Tableau and out again, and what the Metadata API's errors mean."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import orjson

from meteor_tasks.plugin import Context, Permanent, PluginError, SecretText, Transient
from meteor_tasks.plugin.http import ApiKey, HttpClient, RateLimited, Reply, SharedLogin, dig

GRAPHQL = "/api/metadata/graphql"

#: Prefixes of error messages that have no code, and that a retry often fixes.
_PASSING = ("Execution canceled because timeout", "Unexpected error occurred")
#: Warnings that a reply leaves out what the account may not see. A site can be set to answer every query so.
_FILTERED = {"PERMISSIONS_MODE_SWITCHED", "INHERITANCE_INCOMPLETE", "LINKED_RESULTS_INCOMPLETE"}
#: Errors that every other query would get too, each with its fix.
_FATAL = {
    "ACCESS_DENIED": "the account may not use the Metadata API",
    "FEATURE_DISABLED": "the Metadata API is off; run `tsm maintenance metadata-services enable`",
    "SITE_DISABLED": "the Metadata API is off for this site; ask the server's administrator to turn it on",
    "FILTER_REQUIRED": "only an administrator may list all workbooks; use the role Site Administrator Explorer",
    "BACKFILL_RUNNING": "Tableau is still building its metadata store, so its answers are incomplete; try again later",
}


class TableauClient(HttpClient):
    """Unless it `is_patient`, a query that passes Tableau's time limit is `Rejected`, and is not tried again."""

    def __init__(self, ctx: Context, config: Mapping[str, Any], *, is_patient: bool = True) -> None:
        self._config, self._rest = config, f"/api/{config['version']}"
        secret = config["token_secret"] if config.get("token_name") else config.get("password")
        given = config.get("auth_token")
        self._login = SharedLogin(self._sign_in, cast(SecretText, secret))
        auth = ApiKey("X-Tableau-Auth", given) if given else self._login
        headers, url, classify = {"Accept": "application/json"}, config["host"], partial(_classify, is_patient)
        super().__init__(
            ctx, config, base_url=url, headers=headers, auth=auth, classify=classify, wait_on_rate_limit=True
        )

    def sign_out(self) -> None:
        """A session that the recipe gave is left open. If signing out fails, the session expires by itself."""
        with suppress(PluginError):
            self._login.end(self.ctx, lambda: self.request("POST", f"{self._rest}/auth/signout", ok=range(200, 600)))

    @cached_property
    def _session(self) -> Any:
        return dig(self.find(f"{self._rest}/sessions/current"), "session")

    @property
    def is_administrator(self) -> bool:
        return "Administrator" in (dig(self._session, "user.siteRole") or "")

    @property
    def is_on_named_site(self) -> bool:
        """A sign-in names its site, but a session that the recipe gives may belong to any site."""
        if not self._config.get("auth_token"):
            return True
        if site_id := self._config.get("site_id"):
            return bool(dig(self._session, "site.id") == site_id)
        name = dig(self._session, "site.contentUrl")
        return isinstance(name, str) and name.lower() == self._config["sitename"].lower()

    def request(self, method: str, path: str, **options: Any) -> Reply:
        """A filtered reply counts as whole for an administrator, from whom nothing is hidden."""
        reply = super().request(method, path, **options)
        if not (codes := {code for code, _ in _errors(reply)}) or not codes <= _FILTERED:
            return reply
        if not self.is_administrator:
            raise Permanent(
                "this site leaves out what the account may not see, without saying what; "
                "use the role Site Administrator Explorer"
            )
        return replace(reply, content=orjson.dumps({"data": reply.json().get("data")}))

    def _sign_in(self, _: HttpClient) -> dict[str, str]:
        config = self._config
        if config.get("token_name"):
            name, secret = config["token_name"], config["token_secret"].reveal()
            account = {"personalAccessTokenName": name, "personalAccessTokenSecret": secret}
        else:
            account = {"name": config["username"], "password": config["password"].reveal()}
        credentials = {**account, "site": {"contentUrl": config["sitename"]}}
        reply = self.post(f"{self._rest}/auth/signin", {"credentials": credentials})
        if not (token := dig(reply, "credentials.token")):
            raise Permanent("the reply holds no token; check that `host` is a Tableau server")
        return {"X-Tableau-Auth": token}


def _errors(reply: Reply) -> list[tuple[str, str]]:
    """Each one's code and message. The Metadata API gives them beside its data, mostly under the status 200."""
    if not reply.asked.endswith(GRAPHQL) or b'"errors"' not in reply.content:
        return []
    errors = dig(reply.json(), "errors") or ()
    return [(dig(error, "extensions.code") or "", dig(error, "message") or "") for error in errors]


def _classify(is_patient: bool, reply: Reply) -> PluginError | None:
    for code, message in _errors(reply):
        if code == "RATE_EXCEEDED":
            return RateLimited("Tableau's Metadata API answered RATE_EXCEEDED", reply.retry_after)
        if is_patient and (code == "TIME_LIMIT_EXCEEDED" or message.startswith(_PASSING)):
            return Transient(f"Tableau's Metadata API answered: {code or message[:100]}", reply.retry_after)
        if code in _FATAL:
            return Permanent(f"Tableau answered {code}: {_FATAL[code]}")
    return None
