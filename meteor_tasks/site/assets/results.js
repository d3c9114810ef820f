// The page of search results, and the rows that other lists of assets share with it.
/* global Checks, Columns, Data, Dom, Format, Icons, Lists, Parts, People, Place, Prose, Search, Words */
/* exported Results */
"use strict";

const Results = (() => {
  const { h } = Dom;
  const COLUMNS_NAMED = 4;
  const PROBLEMS = {
    test: "Failing tests",
    stale: "Stale data",
    rule: "Broken rules",
    job: "Failed jobs",
    warning: "Tests that warn",
    unseen: "Denied to the last run",
  };
  const MENUS = {
    type: ["Any type", (it) => Format.capital(Format.type(it))],
    source: ["Any source", (it) => Format.source(it)],
    tag: ["Any tag", (it) => it],
    owner: ["Any owner", (it) => People.nameOf(it)],
    problem: ["Any state", (it) => PROBLEMS[it] ?? it],
  };

  async function row(number, given) {
    const [stored, heirs] = await Promise.all([Data.pageAt(number), Search.heirs()]);
    const page = await Columns.withInherited(stored, heirs[number] === 1);
    const columns = Search.columnsFound(page.columns, given);
    const asset = { ...page, dashboard: page.dashboards && Data.asset(page.dashboards[0]) };
    const broken = given.problem === "rule" ? (await Data.lookup("violations", page.urn)).map(([rule]) => rule) : [];
    const column = (it) =>
      h(
        "span",
        { class: "found" },
        h("a", { class: "name", href: Dom.assetHref(page, it.name) }, Dom.breakable(it.name)),
        Parts.tags(it),
      );
    return [
      h(
        "div",
        { class: "named" },
        Icons.of(page),
        h(
          "div",
          {},
          h("a", { class: "result", href: Dom.assetHref(page) }, Dom.breakable(page.label ?? page.name)),
          h("small", {}, Parts.where(asset)),
          page.description && h("p", { class: "brief" }, Prose.plain(page.description).slice(0, 300)),
          Parts.chips(
            columns.slice(0, COLUMNS_NAMED).map(column),
            columns.length > COLUMNS_NAMED && Parts.muted(`and ${columns.length - COLUMNS_NAMED} more`),
            Parts.tags(page),
          ),
        ),
      ),
      h(
        "div",
        { class: "aside" },
        h("div", {}, People.links(page.owners)),
        [Checks.inBrief(page), ...broken].filter(Boolean).map((it) => Parts.result("fail", it)),
      ),
    ];
  }

  const list = (name, numbers, given = {}) => Lists.list(name, numbers, (number) => row(number, given), 10);

  // A menu of thousands of values is only filled when someone turns to it.
  async function menu(name, given) {
    const [any, label] = MENUS[name];
    let values = (await Search.values(name)).map(([value]) => value);
    if (name === "tag")
      values = [...new Set(values.flatMap((it) => [it.split(".")[0], it]).map((it) => it.toLowerCase()))].sort();
    const chosen = name === "tag" ? given.tag?.toLowerCase() : given[name];
    const option = (value) => h("option", { value, selected: value === chosen }, label(value));
    const onchange = ({ target }) => {
      location.hash = Dom.href("search", { ...given, [name]: target.value });
    };
    const select = h(
      "select",
      { id: `filter-${name}`, class: given[name] && "set", "aria-label": Format.capital(name), onchange },
      h("option", { value: "" }, any),
    );
    const fill = (some) =>
      Dom.fill(select, select.firstChild, [...new Set([...some, chosen])].filter(Boolean).map(option));
    fill(values.slice(0, 100));
    if (values.length > 100)
      for (const type of ["focus", "pointerdown"])
        select.addEventListener(type, () => select.length < values.length && fill(values));
    return (values.length > 0 || given[name]) && select;
  }

  async function view(given) {
    const numbers = await Search.find(given);
    const [rows, ...menus] = await Promise.all([
      list("results", numbers, given),
      ...Object.keys(MENUS).map((name) => menu(name, given)),
    ]);
    const toggle = (name, value, label) =>
      h(
        "a",
        {
          class: "button",
          "aria-current": Boolean(given[name]),
          href: Dom.href("search", { ...given, [name]: !given[name] && value }),
        },
        label,
      );
    const isFiltered = Object.keys(given).some((name) => name !== "q");
    const terms = Words.terms(given.q ?? "");
    const glossary = terms.length
      ? (await Search.values("term")).filter(([name]) => terms.every((it) => Words.fits(it, name))).slice(0, 5)
      : [];
    return [
      h(
        "div",
        { class: "title" },
        h("h1", {}, PROBLEMS[given.problem] ?? "Search"),
        h("span", { role: "status", class: "muted" }, Format.count(numbers.length, "result")),
      ),
      h(
        "div",
        { class: "filters" },
        menus,
        (Data.summary.facets.unused.size > 0 || given.unused) && toggle("unused", "yes", "Unused"),
        given.in && toggle("in", "", `In ${Place.named(given).join(" / ")} ✕`),
        given.role && toggle("role", "", `${Format.capital(Format.type(given.role))} ✕`),
      ),
      glossary.length > 0 &&
        Parts.chips(
          Parts.muted("In the glossary:"),
          glossary.map(([name]) => Parts.term(name)),
        ),
      numbers.length
        ? rows
        : Parts.empty(
            "Nothing was found. ",
            isFiltered && h("a", { href: Dom.href("search", { q: given.q }) }, "Search without the filters"),
          ),
    ];
  }

  return { PROBLEMS, list, view };
})();
