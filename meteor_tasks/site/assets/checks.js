// An asset's tests and rules, and whatever else is wrong with it.
/* global App, Dom, Format, Lists, Parts */
/* exported Checks */
"use strict";

const Checks = (() => {
  const { h } = Dom;
  const ORDER = ["fail", "error", "warn", "", "pass"];
  const NOTES_SHOWN = 3;

  function testsOf(page) {
    page.sortedTests ??= (page.tests ?? [])
      .map(([name, type, column, status]) => ({ name, type, column, status }))
      .sort((one, other) => ORDER.indexOf(one.status) - ORDER.indexOf(other.status));
    return page.sortedTests;
  }

  const isFailing = (test) => test.status === "fail" || test.status === "error";
  const failingRows = (figures, test) =>
    Object.hasOwn(figures.failures ?? {}, test.name) && Format.count(figures.failures[test.name], "row");

  // For a box or a row of a list. Empty if nothing fails.
  function inBrief(page) {
    const failing = testsOf(page).filter(isFailing);
    const tests = failing.filter((it) => it.type !== "freshness").length;
    return tests
      ? Format.count(tests, "test fails", "tests fail")
      : failing.length
        ? failing[0].status === "fail"
          ? "Data is stale"
          : "Freshness is unchecked"
        : "";
  }

  function inWords(page, figures, test) {
    if (test.type === "freshness") {
      const newest = figures.modified && [" Its newest row was loaded ", Parts.time(figures.modified), "."];
      if (test.status === "error") return [h("strong", {}, "dbt could not check how fresh its data is."), newest];
      return [
        h("strong", {}, test.status === "fail" ? "Its data is stale." : "Its data is late."),
        " It is older than dbt expects.",
        newest,
      ];
    }
    const verb = { fail: "fails", warn: "warns", error: "could not run" }[test.status];
    const rows = failingRows(figures, test);
    const what = test.column
      ? [h("code", {}, test.type), " on ", h("a", { href: Dom.assetHref(page, test.column) }, test.column)]
      : h("code", {}, Dom.breakable(test.name));
    return [h("strong", {}, `A test ${verb}: `), what, rows && `, for ${rows}`, "."];
  }

  // For the first screen.
  function notes(page, figures, violations) {
    const all = [
      ...(figures.seen
        ? [
            Parts.note(
              "warn",
              h("strong", {}, "It was last seen ", Parts.time(figures.seen), "."),
              " Later runs were denied access to it, so this page may be out of date.",
            ),
          ]
        : []),
      ...(figures.last_run === "failed" ? [Parts.note("fail", h("strong", {}, "Its last run failed."))] : []),
      ...violations.map(([rule, message]) =>
        Parts.note("fail", h("strong", {}, `It breaks the rule “${rule}”. `), message),
      ),
      ...testsOf(page)
        .filter((it) => it.status && it.status !== "pass")
        .map((it) => Parts.note(it.status === "warn" ? "warn" : "fail", inWords(page, figures, it))),
    ];
    const more = h(
      "button",
      { type: "button", class: "inline", onclick: () => App.showSection("checks") },
      `${all.length - NOTES_SHOWN} more`,
    );
    return [all.slice(0, NOTES_SHOWN), all.length > NOTES_SHOWN && h("p", {}, more)];
  }

  // The main line and the small one of a card.
  function summary(page, figures, violations) {
    const tests = testsOf(page);
    const [failing, warning, passing] = [isFailing, (it) => it.status === "warn", (it) => it.status === "pass"].map(
      (it) => tests.filter(it).length,
    );
    const total = tests.length > 0 && [
      `${passing} of ${tests.length + violations.length} passed`,
      figures.tested_at && h("div", {}, "Ran ", Parts.time(figures.tested_at)),
    ];
    if (failing + violations.length) return [Parts.result("fail", `${failing + violations.length} failing`), total];
    if (warning) return [Parts.result("warn", Format.count(warning, "warning")), total];
    if (passing) return [Parts.result("pass", passing === tests.length ? "All pass" : "None fails"), total];
    return tests.length
      ? [Parts.muted("No results"), `${Format.count(tests.length, "test")}, not run`]
      : [Parts.muted("No tests")];
  }

  async function section(page, figures, violations) {
    const tests = testsOf(page).map((it) => [
      Parts.result(it.status),
      [Format.capital(Format.type(it.type)), h("small", {}, Dom.breakable(it.name))],
      it.column && h("a", { class: "name", href: Dom.assetHref(page, it.column) }, Dom.breakable(it.column)),
      it.type === "freshness"
        ? figures.modified && ["Newest row ", Parts.time(figures.modified)]
        : failingRows(figures, it),
    ]);
    const rows = [
      ...violations.map(([rule, message]) => [Parts.result("fail"), ["Rule", h("small", {}, rule)], "", message]),
      ...tests,
    ];
    return (
      rows.length > 0 &&
      Parts.section(
        "checks",
        "Checks",
        rows.length,
        await Lists.table("checks", ["Result", "Check", "Column", "Found"], rows, (it) => it, {
          step: 10,
          labelled: ["Column", "Found"],
        }),
      )
    );
  }

  return { testsOf, inBrief, notes, summary, section };
})();
