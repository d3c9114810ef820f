"""The site's folder, from one build to the next."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import orjson
import pytest

from meteor_tasks import CatalogError, open_catalog
from meteor_tasks.catalog.inputs.recipes import forget_recipe
from meteor_tasks.site import build, groups, helpers
from meteor_tasks.site.build import refresh_site
from meteor_tasks.site.files import Files
from tests.catalog.company import ask, commit, company, reads, record, write
from tests.site import shop
from tests.site.tangle import tangle
from tests.site.visitor import built, expect
from tests.support.project import plugin
from tests.support.servers import ROOT


def summary_of(site):
    """Its files are named after their content, so two sites with one summary are the same."""
    name = re.search(r'data-summary="(\w+)"', (site / "index.html").read_text())[1]
    return orjson.loads(Files(site / "data", frozenset()).read(name))


def published(site):
    return b"".join(file.read_bytes() for file in site.rglob("*") if file.is_file())


def pages_of(site):
    files, found = Files(site / "data", frozenset()), {}
    listed = summary_of(site)["groups"]
    for _, _, *names in orjson.loads(files.read(listed)) if isinstance(listed, str) else listed:
        for name in filter(None, names):
            for key, line in files.read_lines(name).items():
                found.setdefault(key, []).append(line)
    return found


def test_a_refresh_gives_the_site_that_a_new_build_gives(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "_ASSETS_IN_A_GROUP", 4)
    path, site = tmp_path / "c.db", tmp_path / "site"
    for variant in range(7):
        records = [it for seed in range(6) for it in tangle(seed, variant=variant)]
        commit(path, records[::2], "even")
        commit(path, records[1::2] + tangle(0, variant=variant + 1)[:3], "odd")
        if variant != 3:
            anew = built(tmp_path / str(variant), path)
            assert pages_of(built(site, path)) == pages_of(anew)
            assert summary_of(site) == summary_of(anew)


def test_a_refresh_makes_only_the_pages_that_changed_and_keeps_the_other_files(tmp_path, monkeypatch):
    def records(day):
        return [record(f"t{n}", "a b" if (n, day) == (7, 2) else "a", profile={"total_rows": day}) for n in range(500)]

    path, site, made = tmp_path / "c.db", tmp_path / "site", []
    commit(path, records(1))
    before = {file.name: file.stat().st_mtime_ns for file in (built(site, path) / "data").iterdir()}
    page = groups.Pages.page
    monkeypatch.setattr(
        groups.Pages, "page", lambda self, asset, *rest: made.append(asset.key) or page(self, asset, *rest)
    )
    commit(path, records(2))
    after = {file.name: file.stat().st_mtime_ns for file in (built(site, path) / "data").iterdir()}
    assert made == ["urn:x:s:t7"]
    # The files of the last build stay for the pages that are open, until the next.
    assert before.items() <= after.items()
    assert len(before.keys() - set(os.listdir(built(site, path) / "data"))) in range(3, 15)  # noqa: PTH208


def test_the_other_end_of_a_foreign_key_is_made_again_only_if_it_would_differ(tmp_path, monkeypatch):
    def records(columns, kind, target):
        key = "references", "parent", {"foreign_keys": [{"columns": ["a"], "target_columns": [target]}]}
        reader = record("reader", "a", reads("parent", "a", a="a"))
        return [record("parent", "a b"), reader, record("child", columns, key, kind=kind)]

    path, site, made = tmp_path / "c.db", tmp_path / "site", []
    commit(path, records("a", "table", "a"))
    built(site, path)
    page = groups.Pages.page
    monkeypatch.setattr(
        groups.Pages, "page", lambda self, asset, *rest: made.append(asset.main.name) or page(self, asset, *rest)
    )
    for day, (*given, expected) in enumerate(
        [
            ("a c", "table", "a", ["child"]),
            ("a c", "stream", "a", ["child", "parent"]),
            ("a c", "stream", "b", ["child", "parent"]),
        ]
    ):
        commit(path, records(*given))
        made.clear()
        built(site, path)
        assert made == expected
        assert pages_of(site) == pages_of(built(tmp_path / str(day), path))


def test_history_that_the_catalog_deletes_leaves_the_site(tmp_path):
    path, site = shop.collect(tmp_path / "c.db"), tmp_path / "site"
    assert b"likely renamed to phone_number" in published(built(site, path))
    commit(path, shop.warehouse(shop.LAST_DAY), "warehouse", keep_days=1.5)
    assert b"likely renamed to phone_number" not in published(built(built(site, path), path))
    assert summary_of(site)["figures"] == summary_of(built(tmp_path / "anew", path))["figures"]
    forget_recipe(path, "dashboards", None)
    assert b"Sales overview" not in published(built(site, path))


def test_logins_are_published_only_when_asked_for(tmp_path):
    path, site = shop.collect(tmp_path / "c.db"), tmp_path / "site"
    assert b'"readers":["etl","analyst_login"]' in (everything := published(built(site, path, "--readers")))
    assert b"SELECT to PUBLIC" in everything
    assert not re.search(b"analyst_login|PUBLIC", published(built(site, path)))


@pytest.mark.lengthy
@pytest.mark.parametrize("is_asked_for", [False, True])
def test_the_sink_refreshes_the_site_and_a_broken_rule_names_no_login_unasked(project, is_asked_for):
    (project / "rules.yaml").write_text("rules: [{name: closed, match: '*', allowed_readers: [etl]}]")
    (project / "t.csv").write_text("id,name\n1,a\n")
    script = plugin("script", engine="tengo", script='entity.properties.readers = ["analyst_login"]')
    sink = plugin("catalog", path="c.db", rules="rules.yaml", site="site", site_readers=is_asked_for)
    project.run(project.recipe(plugin("csv", path="t.csv"), [sink], [script])).ok()
    assert summary_of(project / "site")["problems"] == {"rule": 1}
    assert (b"analyst_login" in published(project / "site")) == is_asked_for


def test_no_value_from_a_row_is_published(tmp_path):
    private = {"preview_rows": [["s3cret"]], "grants": [{"user": "s3cret"}], "meta": {"token": "s3cret"}}
    columns = [{"name": "a", "grants": ["s3cret"], "profile": {"max": "s3cret", "null_fraction": "s3cret"}}]
    commit(tmp_path / "c.db", [record("t", "a")])
    profile = {"min": "s3cret", "total_rows": "s3cret", "last_run": {"note": "s3cret"}}
    commit(tmp_path / "c.db", [record("t", columns, url="https://a:s3cret@example.com/", profile=profile, **private)])
    assert b"s3cret" not in published(built(tmp_path / "site", tmp_path / "c.db"))


def test_a_site_of_the_past_knows_nothing_later(tmp_path):
    path, site = shop.collect(tmp_path / "c.db"), tmp_path / "site"
    built(site, path)
    assert b"phone_number" not in published(built(site, path, "--at", "5d"))
    assert b"phone_number" in published(built(site, path))


def test_it_leaves_other_files_alone_and_refuses_a_folder_that_is_no_site(tmp_path):
    file, site = write(tmp_path / "a", company()), tmp_path / "site"
    others = [write(site / name, [{}]) for name in (".git/HEAD", "CNAME", ".nojekyll")]
    built(site, file)
    others += [write(site / name, [{}]) for name in ("notes.html", "data/own.js")]
    assert built(site, file) and all(it.read_text() == "{}\n" for it in others)
    refused = ask("site", file, "-o", tmp_path)
    assert refused.exit_code == 2 and "it holds a, which `meteor site` did not write" in refused.stderr


def test_it_replaces_a_site_of_the_release_before(tmp_path):
    site = tmp_path / "site"
    for name in ("index.html", "assets/app.js", "data/0123456789ab/summary.js"):
        write(site / name, [{}])
    (site / ".meteor-site").write_text("`meteor site` wrote this folder, and replaces it whole.\n")
    built(site, write(tmp_path / "a", company()))
    assert summary_of(site)["count"] and [it for it in site.rglob("*") if it.is_dir()] == [site / "data"]


def test_a_build_that_fails_leaves_the_site_as_it_was_and_a_damaged_one_is_built_anew(tmp_path, monkeypatch):
    path, site = tmp_path / "c.db", tmp_path / "site"
    commit(path, company())
    before = pages_of(built(site, path))
    commit(path, [*company(), record("late", "a")])

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(build.Overview, "of_the_pages", full_disk)
        assert "No space left" in ask("site", path, "-o", site).stderr
    assert pages_of(site) == before
    for file in (site / "data").iterdir():
        if b'"urn:x:s:orders"\t{"is"' in file.read_bytes():
            file.unlink()
    assert pages_of(built(site, path)) == pages_of(built(tmp_path / "anew", path))


def test_a_source_that_describes_a_model_does_not_stop_the_build(tmp_path):
    records = [*company(), record("odd", "a", ("derived_from", "mart", {}), type="source", source="dbt")]
    assert summary_of(built(tmp_path / "site", write(tmp_path / "a", records)))["count"]


@pytest.mark.lengthy
def test_helpers_write_the_same_site_and_stand_back_if_a_run_arrives_meanwhile(tmp_path, monkeypatch):
    path = shop.collect(tmp_path / "c.db")
    alone = summary_of(built(tmp_path / "alone", path))
    monkeypatch.setattr(helpers, "LEAST_ROWS", 0)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(helpers.Helpers, "join_in", lambda self: None)
    assert summary_of(built(tmp_path / "helped", path)) == alone
    original = build._build
    monkeypatch.setattr(
        build, "_build", lambda *given: commit(path, [record("late")], "warehouse") and original(*given)
    )
    assert summary_of(built(tmp_path / "overtaken", path)) == alone


def test_each_task_goes_to_the_helpers_or_to_the_build_and_never_to_both():
    claims = helpers._Claims()
    assert claims.take(1, from_the_last=False) and claims.take(0, from_the_last=False)
    assert [claims.take(number, from_the_last=True) for number in (3, 2, 1, 0)] == [True, True, False, False]
    assert not claims.take(2, from_the_last=False) and not claims.take(3, from_the_last=False)


def _commit_and_refresh(path, site):
    def run(number):
        commit(path, [record(f"t{number}", "a")], f"recipe {number}")
        refresh_site(path, site, readers=False)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(run, range(3)))


@pytest.mark.lengthy
def test_threads_of_a_daemonic_process_refresh_at_once_and_the_last_commit_wins(tmp_path):
    path, site = tmp_path / "c.db", tmp_path / "site"
    worker = get_context("fork").Process(target=_commit_and_refresh, args=(path, site), daemon=True)
    worker.start()
    worker.join()
    assert worker.exitcode == 0 and len(pages_of(site)) == len(open_catalog(path).recipes()) == 3
    with pytest.raises(CatalogError, match=r"it holds c\.db"):
        refresh_site(path, tmp_path, readers=False)
    with pytest.raises(CatalogError, match=r"could not be written .*Not a directory"):
        refresh_site(path, path / "site", readers=False)


def test_an_open_page_outlives_any_number_of_refreshes(visitor, tmp_path):
    path, site = tmp_path / "c.db", tmp_path / "site"
    commit(path, company())
    visitor.open(built(site, path))
    commit(path, [record("customers", "id first"), *company()[1:]])
    visitor.open(built(site, path), "entity", urn="urn:x:s:customers")
    assert visitor("#columns td > .name").all_text_contents() == ["id", "email", "fax"]
    # After one more, its files are gone. It then loads the new site, at the address that it was going to.
    commit(path, [record("customers", "id second"), *company()[1:]])
    built(site, path)
    visitor.page.evaluate("location.hash = '#/search?q=second'")
    expect(visitor(".found")).to_have_text("second")
    visitor.problems[:] = [it for it in visitor.problems if "ERR_FILE_NOT_FOUND" not in it]


@pytest.mark.lengthy
def test_the_first_run_collects_the_sample_company_and_its_impact_command_answers(project):
    (project / "recipes").symlink_to(ROOT / "recipes")
    env = project.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    ran = subprocess.run(["recipes/company/run"], cwd=project.folder, env=env, capture_output=True, text=True)
    assert ran.returncode == 0 and "warning" not in ran.stderr, ran.stderr
    assert (project / "sample/site/index.html").as_uri() in ran.stdout
    answer = subprocess.check_output(ran.stdout.splitlines()[-1].split(), cwd=project.folder, text=True)
    assert "shop.reports.monthly_revenue" in answer and "finance@example.com" in answer and "best_sellers" not in answer
    assert ask("graph", project / "sample/catalog.db", "--strict").exit_code == 0
