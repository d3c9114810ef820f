// The page of one column: what it is, its path, and what a change to it would affect.
/* global App, Asset, Columns, Data, Dom, Format, Icons, Lineage, Lists, Parts, Path, Walks */
/* exported Column */
"use strict";

const Column = (() => {
  const { h } = Dom;
  const EFFECTS = {
    breaks: ["fail", "Breaks"],
    rows: ["warn", "Its rows change"],
    values: ["warn", "Its values change"],
  };
  const COLUMNS_NAMED = 5;

  const breaks = (it) => it.isCertain && (it.isBlocked || it.effect === "breaks");

  function effect(it) {
    const [tone, words] = it.isBlocked
      ? ["fail", "Fails with a view"]
      : it.isCertain
        ? EFFECTS[it.effect]
        : ["unknown", "May be affected"];
    return h("span", { class: `status ${tone}` }, Icons.icon(tone), words);
  }

  function sortOf(asset) {
    if (Asset.isTable(asset)) return asset.kind.endsWith("view") ? "view" : "table";
    return ["dashboard", "chart", "job", "query"].includes(asset.role) ? asset.role : Format.type(asset.kind);
  }

  function inBrief(items) {
    const sure = items.filter((it) => it.isCertain);
    const kinds = Map.groupBy(sure, ({ asset }) => sortOf(asset));
    const counts = [...kinds]
      .map(([kind, its]) => Format.count(its.length, kind, kind === "query" ? "queries" : `${kind}s`))
      .join(", ");
    const maybe = items.length - sure.length;
    return maybe ? `${counts || "Nothing for certain"}, and perhaps ${Format.count(maybe, "other")}` : counts;
  }

  async function affectedList(items) {
    const cells = async (it) => {
      const names = [...(it.columns ?? [])];
      const links = Dom.listed(
        names
          .slice(0, COLUMNS_NAMED)
          .map((name) => h("a", { class: "name", href: Dom.assetHref(it.asset, name) }, Dom.breakable(name))),
      );
      return [
        Parts.named(it.asset),
        effect(it),
        [links, names.length > COLUMNS_NAMED && ` and ${names.length - COLUMNS_NAMED} more`],
        await Lineage.ownersOf(it.asset),
      ];
    };
    const table = (some) =>
      Lists.table("affected", ["Name", "Effect", "Columns", "Owner"], some, cells, { labelled: ["Columns", "Owner"] });
    return Lists.filtered(
      "affected",
      "Filter what is affected",
      items,
      (it) => `${Lineage.textOf(it.asset)} ${[...(it.columns ?? [])]}`,
      table,
    );
  }

  function chooser(page, column) {
    const at = page.columns.indexOf(column);
    const step = (label, icon, other) =>
      other
        ? h(
            "a",
            { class: "button", href: Dom.assetHref(page, other.name), "aria-label": label, title: other.name },
            Icons.icon(icon),
          )
        : null;
    const onchange = ({ target }) => {
      location.hash = Dom.assetHref(page, target.value);
    };
    return (
      at >= 0 &&
      h(
        "div",
        { class: "actions" },
        step("Previous column", "left", page.columns[at - 1]),
        h(
          "select",
          { id: "column", "aria-label": "Column", onchange },
          page.columns.map((it) => h("option", { value: it.name, selected: it === column }, it.name)),
        ),
        step("Next column", "right", page.columns[at + 1]),
      )
    );
  }

  async function noSuchColumn(page, name) {
    const events = ((await Data.lookup("history", page.urn)) ?? []).flatMap(({ at, changes }) =>
      changes.map((it) => ({ ...it, at })),
    );
    const last = events.findLast((it) => it.column === name);
    return [
      Parts.trail(Asset.trailOf(page), Parts.link(page)),
      h("h1", {}, "No such column"),
      h(
        "p",
        { class: "lead" },
        Parts.link(page),
        " has no column ",
        h("code", {}, name),
        ".",
        last && [` ${last.text}`, last.at && [" (", Parts.time(last.at), ")"], "."],
      ),
      page.columns.length > 0 && (await Columns.section(page, {})),
    ];
  }

  async function view(page, wanted, figures, paths) {
    const knowsItsColumns = page.columns.length > 0 && !page.unknown?.includes("columns");
    const names = [...page.columns.map((it) => it.name), ...(knowsItsColumns ? [] : (paths?.names ?? []))];
    const name = names.includes(wanted) ? wanted : names.find((it) => it.toLowerCase() === wanted.toLowerCase());
    if (name === undefined && knowsItsColumns) return noSuchColumn(page, wanted);
    const column = page.columns.find((it) => it.name === name) ?? { name: name ?? wanted };
    const start = { asset: page, column: column.name };
    const [trace, impact] = await Promise.all([Walks.trace(page, column.name), Walks.impact(page, column.name)]);
    const blocked = new Map(
      impact.blocked.map((asset) => [
        asset.urn,
        { ...impact.affected.get(asset.urn), asset, isBlocked: true, isCertain: true },
      ]),
    );
    const all = [...new Map([...impact.affected, ...blocked]).values()];
    const items = Lineage.dashboardsFirst(all.sort((one, other) => breaks(other) - breaks(one)));
    const toList = h(
      "button",
      { type: "button", class: "inline", onclick: () => App.showSection("affected") },
      inBrief(items),
    );
    const hasKeys = page.referrers?.some(([, , own]) => own.includes(column.name));
    const reached = await Promise.all([page, ...items.map((it) => it.asset)].map((it) => Data.paths(it.urn)));
    const gaps = await Lineage.blindSpots([page.urn, ...reached.flatMap((it) => it?.urns ?? it?.assets[0].urn ?? [])]);
    const nothing = `Nothing that was collected reads it${hasKeys ? ", but foreign keys point at it" : ""}.`;
    return [
      Parts.trail(Asset.trailOf(page), Parts.link(page)),
      h(
        "div",
        { class: "title" },
        h("h1", {}, h("a", { href: Dom.assetHref(page) }, Dom.breakable(`${page.name}.`)), Dom.breakable(column.name)),
        h(
          "div",
          { class: "typed" },
          Columns.type(page, column),
          Columns.statistics(figures, column).map((it) => h("small", {}, it)),
        ),
        chooser(page, column),
      ),
      name === undefined && Parts.note("warn", "Its columns are not known, so there may be no such column."),
      h(
        "div",
        { class: "about" },
        h("div", {}, Parts.description(column.description), Columns.details(page, column)),
        Parts.facts([...Path.inWords(start, trace), ["Affects", items.length ? toList : nothing]]),
      ),
      name !== undefined && Path.picture(start, trace, impact),
      items.length > 0 &&
        Parts.section("affected", "If it is dropped or changed", items.length, await affectedList(items)),
      gaps,
    ];
  }

  return { view };
})();
