from collections.abc import Iterable, Iterator
from functools import cache

from marshmallow import fields, validate

from meteor_tasks.extractors.github.api import api_url, classify, types_seen_whole
from meteor_tasks.extractors.github.app import app_login
from meteor_tasks.extractors.github.documents import DocsConfig, is_document, read_documents
from meteor_tasks.extractors.github.organization import Organization
from meteor_tasks.extractors.github.records import LISTED_KEYS
from meteor_tasks.plugin import (
    Context,
    Missing,
    Permanent,
    PluginError,
    Secret,
    Selection,
    choices_field,
    selection_fields,
    tuning_field,
)
from meteor_tasks.plugin.http import (
    Auth,
    Bearer,
    HttpClient,
    Item,
    ItemReader,
    JsonObject,
    ListConfig,
    ListExtractor,
    Reply,
    url_field,
)


class GitHub(ListExtractor):
    """A GitHub organization, with its people, teams, repositories and documents.

    - An `org` has `login`, `email`, `html_url` and `avatar_url`.
    - A `user` has `username`, `full_name`, `email` (the public one), `company`, `location`, `bio`, `avatar_url`,
      `html_url` and `status`. For an outside collaborator, only the login and URLs are collected, unless the token
      belongs to an owner of the organization.
    - A `team` has `slug`, `description`, `privacy`, `permission` and `html_url`.
    - A `repository` has `full_name`, `description`, `html_url`, `language`, `visibility`, `default_branch`, `archived`,
      `fork`, `stargazers`, `forks`, `open_issues` and `topics`.
    - A `document` has `path`, `file_name`, `repo`, `html_url`, `size` and `sha`, and `content` if that is asked for.

    A `has_access_to` edge has the `permission`: `admin`, `maintain`, `push`, `triage` or `pull`. Documents are those
    of the default branch. A run takes about one request for each user and team, three for each repository, and one for
    each document's text. When GitHub's rate limit is used up, the run waits for it to reset.

    ### Access

    Give a `token`, or the `app_id` and `private_key` of a GitHub app that is installed on the organization. An app's
    run has one token for all its parts, which is renewed every 50 minutes.

    A fine-grained token or an app needs to read the organization's Members and the repositories' Metadata, and their
    Contents for documents. A classic token needs `read:org`, and `repo` for collaborators and private repositories.
    GitHub lists a repository's collaborators only to an account that may write to it. The run warns if the token may
    not read collaborators or documents.

    GitHub's lists silently leave out whatever the token may not see. So `removals` removes a user, team or repository
    only with a classic token of an owner of the organization, or as an app that is installed on all its repositories.
    With any token, it removes a deleted document of a repository that can still be read. A user who is kept keeps their
    edges too. The result names what was kept, and `--allow-removals` removes it.

    ### From Meteor

    - A document's text is collected only with `docs.content: true`.
    - A document's URN holds its repository and path, so that it stays the same when the file is edited.
    - The organization is an entity, and it owns the repositories. Outside collaborators are `user` entities.
    - A repository is one record, with its properties and its collaborators.
    - A user without a display name is named by their login.
    """

    tags = ("code", "people")
    tested_against = "a fake, judged by GitHub's OpenAPI description"
    entities = {
        "org": "urn:github:{scope}:org:{org}",
        **{type: f"urn:github:{{scope}}:{type}:{{node_id}}" for type in ("user", "team", "repository")},
        "document": "urn:github:{scope}:document:{repository_node_id}/{path}",
    }
    roles = {"org": "team"}
    edges = {
        "member_of": "user → org or team",
        "owned_by": "repository → org",
        "has_access_to": "user → repository",
        "belongs_to": "document → repository, team → org",
    }
    emits_once = ("user",)

    class Config(ListConfig):
        org = fields.String(
            required=True,
            validate=validate.Regexp(r"[\w-]+\Z", error="must be the organization's login, such as acme"),
            metadata={"doc": "The organization's login.", "example": "acme", "address": True},
        )
        token = Secret(metadata={"doc": "An access token.", "example": "change-me"})
        app_id = fields.String(metadata={"doc": "In place of `token`, the id or the client id of a GitHub app."})
        private_key = Secret(metadata={"doc": "The content of that app's `.pem` file."})
        host = url_field("The URL of a GitHub Enterprise site, or of its API.", default="https://github.com")
        extract = choices_field("What to read.", ["users", "repositories", "teams", "documents", "collaborators"])
        docs = fields.Nested(DocsConfig, load_default=dict)
        include, exclude = selection_fields("repositories")  # type: ignore[assignment]
        items_per_part = tuning_field("How many users, teams or repositories one worker reads at a time.", 100)
        logins = [("token",), ("app_id", "private_key")]

    def base_url(self) -> str:
        return api_url(self.config["host"].reveal())

    def auth(self) -> Auth:
        return Bearer(self.config["token"]) if self.config.get("token") else app_login(self.config)

    def headers(self) -> dict[str, str]:
        return {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}

    def classify(self, reply: Reply) -> PluginError | None:
        return classify(reply)

    def items(self, ctx: Context, api: HttpClient) -> Iterator[Item]:
        login, org = self.config["org"], Organization(ctx, api, self.config)
        if (reply := api.request("GET", f"/orgs/{login}", ok=(200, 404))).status == 404:
            raise Permanent(f"{reply.asked} answered 404; check `org`, and `host` for GitHub Enterprise")
        yield Item(f"the org {login}", {"type": "org"})
        for type in org.types:
            with api.or_skip(f"every {type} of {login}"):
                for item in self._selected(ctx, org.list(type)) if type == "repository" else org.list(type):
                    data = {key: item[key] for key in item if key in LISTED_KEYS} | {"type": type}
                    yield Item(f"the {type} {item.get('login') or item['name']}", data)

    def _selected(self, ctx: Context, repos: Iterable[JsonObject]) -> list[JsonObject]:
        repos = list(Selection(self.config, "repositories").filter(repos, lambda repo: repo["name"]))
        names = {repo["name"].lower() for repo in repos}
        for name in self.config["docs"].get("repos", ()):
            if name.lower() not in names:
                ctx.warn(f"docs.repos: '{name}' is not among the repositories that are read")
        return repos

    def reader(self, ctx: Context, api: HttpClient) -> ItemReader:
        return Organization(ctx, api, self.config).read

    def covers(self, ctx: Context, urn: str) -> bool:
        """A repository's URN does not contain its name, so no URN counts as covered when the config selects
        repositories.
        """
        type, id = ctx.split_urn(urn)
        extract, docs = set(self.config["extract"]), self.config["docs"]
        takes_all = not self.config["include"] and not self.config["exclude"]
        if type == "document":
            takes_all = takes_all and not docs.get("repos") and is_document(docs, id.partition("/")[2])
        return {
            "user": extract >= {"users", "collaborators"},
            "team": "teams" in extract,
            "repository": takes_all and bool(extract & {"repositories", "collaborators"}),
            "document": takes_all and "documents" in extract,
        }.get(type, False)

    def confirm_removals(self, ctx: Context, missing: Missing) -> None:
        # If an item is deleted during paging, another moves to the previous page and is missed. So each list is read
        # again.
        @cache
        def now_listed(type: str) -> dict[str, JsonObject]:
            return {item["node_id"]: item for item in Organization(ctx, api, self.config).list(type)}

        @cache
        def documents_in(repo: str) -> set[str]:
            docs = self.config["docs"] | {"content": False}
            return {record.entity.urn for record in read_documents(ctx, api, docs, now_listed("repository")[repo])}

        with self.connect(ctx) as api:
            seen_whole = types_seen_whole(api, self.config["org"])
            for urn in missing:
                type, id = ctx.split_urn(urn)
                if type == "document" and (repo := id.partition("/")[0]) in now_listed("repository"):
                    if urn in documents_in(repo):
                        missing.keep(urn, "GitHub still lists them")
                elif id in now_listed(type):
                    missing.keep(urn, "GitHub still lists them")
                elif type not in seen_whole:
                    missing.keep(urn, "GitHub may be hiding them: the token cannot show that it sees everything")
