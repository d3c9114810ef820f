"""The site of 100,000 entities: a full build, a refresh after the next day's run, and a visit."""

import shutil
import sys
import time
from statistics import median

from benchmarks.questions import _COMMIT, ENTITIES, _delete, _parsing, _write_days
from benchmarks.rig import Row, ratio
from tests.support.browser import browser
from tests.support.project import BIN

#: What release 0.2.0 took for a full build, against the same parse.
_BEFORE = 9.85
_TEXTS = ("order", "order date", "customer em", "inv", "4711", "pii", "stock_plan_99", "c")
# From a key press until the results are in the page.
_TIMED_SEARCH = """text => new Promise(resolve => {
    const start = performance.now(), box = document.querySelector("#query");
    const observer = new MutationObserver(() => resolve(performance.now() - start));
    observer.observe(document.querySelector("main"), {childList: true});
    box.focus(); box.value = text; box.dispatchEvent(new Event("input"));
})"""


def site(rig):
    folder = rig.folder / "site"

    def build(day):
        def timed():
            if day == 1:
                shutil.rmtree(folder, ignore_errors=True)
                _delete(rig, "site.db")
            rig.time(sys.executable, "-c", _COMMIT, "site.db", f"day{day}.ndjson")
            return rig.time(BIN / "meteor", "site", "site.db", "-o", folder)

        return timed

    _write_days(rig)
    full, refresh, parsing = rig.in_turns(build(1), build(2), _parsing(rig, "day1.ndjson"), rounds=1)
    against = "against parsing the records with orjson"
    yield ratio(f"`site`, from a catalog of {ENTITIES:,} entities, {against}", full, parsing, _BEFORE)
    yield Row("The same: peak memory of a process", f"{full.megabytes:.0f} MB", "under 1 GB", full.megabytes < 1000)
    yield ratio(
        f"`site` after new row counts and 1,000 lost columns, {against}", refresh, parsing, round(_BEFORE / 3, 2)
    )
    yield from _in_a_browser(folder)
    shutil.rmtree(folder)
    _delete(rig, "site.db")


def _in_a_browser(folder):
    with browser() as chromium:
        firsts, sizes, at_once = zip(*(_visit(chromium, folder, text, 0) for text in _TEXTS), strict=True)
        later = [_visit(chromium, folder, text, 1)[2] for text in _TEXTS]
    whole = sum(file.stat().st_size for file in folder.rglob("*"))
    measured = f"{median(firsts):.2f} s, loading {sizes[-1] / 1e3:.0f} kB of {whole / 1e6:.0f} MB"
    yield Row("The site's first page, from disk", measured, "at most 0.3 s", median(firsts) <= 0.3)
    for when, searches in (("as soon as it shows", at_once), ("a second later", later)):
        measured = f"median {median(searches):.0f} ms, worst {max(searches):.0f} ms"
        work = f"The first search on a new page, {when}, for eight texts"
        yield Row(work, measured, "at most 100 ms", max(searches) <= 100)


def _visit(chromium, folder, text, pause):
    """The seconds and the bytes of the first page, and the milliseconds of a search after `pause` seconds."""
    page, loaded = chromium.new_page(), []
    page.on("request", lambda it: loaded.append(it.url.partition("#")[0].removeprefix("file://")))
    start = time.perf_counter()
    page.goto((folder / "index.html").as_uri())
    page.wait_for_selector("#sources")
    seconds, size = time.perf_counter() - start, sum((folder / name).stat().st_size for name in loaded)
    time.sleep(pause)
    search = page.evaluate(_TIMED_SEARCH, text)
    page.close()
    return seconds, size, search
