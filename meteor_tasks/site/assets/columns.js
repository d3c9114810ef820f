// The table of an asset's columns, and its keys and indexes.
/* global Checks, Data, Dom, Format, Icons, Lists, Parts, Prose */
/* exported Columns */
"use strict";

const Columns = (() => {
  const { h } = Dom;

  // Gives the page's columns the tags that they inherit.
  async function withInherited(page, mayInherit = true) {
    const rows = (mayInherit && (await Data.lookup("inherited", page.urn))) || [];
    const byColumn = Map.groupBy(rows, ([column]) => column);
    for (const column of page.columns) {
      const passed = (byColumn.get(column.name) ?? []).filter(([, tag]) => !column.tags?.includes(tag));
      column.inherited = passed.map(([, tag, urn, name, origin]) => ({ tag, urn, name, column: origin }));
    }
    return page;
  }

  const keysOf = (keys, side, name) =>
    (keys ?? []).flatMap((key) =>
      key[side].includes(name) ? [[Data.assetAt(key[0]), key[3 - side][key[side].indexOf(name)]]] : [],
    );

  // A server lists the index of the primary key too, which would only repeat the key.
  const isOfTheKey = (page, index) => index.unique && !index.where && index.columns === page.primaryKey?.join(", ");
  const otherIndexes = (page) => (page.indexes ?? []).filter((it) => !isOfTheKey(page, it));

  // What is known of a column besides its type and its description.
  function details(page, column) {
    const line = (label, ...content) => h("div", { class: "detail" }, Parts.muted(`${label} `), content);
    const isUnique = otherIndexes(page).some((it) => it.unique && !it.where && it.columns === column.name);
    const referrers = keysOf(page.referrers, 2, column.name);
    const tests = Checks.testsOf(page).filter((it) => it.column.toLowerCase() === column.name.toLowerCase());
    return [
      keysOf(page.references, 1, column.name).map((it) => line("Foreign key to", Parts.link(...it))),
      referrers.length > 0 &&
        line(
          "Referenced by",
          Dom.listed(referrers.slice(0, 3).map((it) => Parts.link(...it))),
          referrers.length > 3 && ` and ${referrers.length - 3} more`,
        ),
      column.default !== undefined && line("Default", h("code", {}, String(column.default))),
      column.generated && line("Computed as", h("code", {}, String(column.generated))),
      column.enum_values && line("One of", column.enum_values),
      column.readers && line("Can also be read by", column.readers.join(", ")),
      Parts.chips(
        Parts.tags(column),
        isUnique && h("span", { class: "tag plain" }, "unique"),
        tests.map((it) => Parts.result(it.status, Format.type(it.type))),
      ),
    ];
  }

  function type(page, column) {
    const isKey = page.primaryKey?.includes(column.name);
    return [
      column.type &&
        h(
          "code",
          { class: "type" },
          Dom.breakable(column.type.replace(/^[A-Z0-9_ (),]+$/, (it) => it.toLowerCase())),
        ),
      isKey
        ? h("small", { class: "key" }, Icons.icon("key"), "Primary key")
        : column.nullable === false && h("small", {}, "Never null"),
    ];
  }

  // A distinct count is the server's estimate.
  function statistics(figures, { name }) {
    const [nulls, distinct] = Object.hasOwn(figures.columns ?? {}, name) ? figures.columns[name] : [null, null];
    return [
      nulls !== null && `${Format.percent(nulls)} null`,
      distinct !== null && `${Format.short(Math.round(distinct))} distinct`,
    ].filter(Boolean);
  }

  function section(page, figures) {
    const names = new Set(page.columns.map((it) => it.name));
    function nameOf({ name }) {
      const parent = name.slice(0, Math.max(0, name.lastIndexOf(".")));
      const own = names.has(parent)
        ? [Parts.muted(Dom.breakable(`${parent}.`)), Dom.breakable(name.slice(parent.length + 1))]
        : Dom.breakable(name);
      return h("a", { class: `name${names.has(parent) ? " nested" : ""}`, href: Dom.assetHref(page, name) }, own);
    }
    const headers = ["Column", "Type", "Description", ...(figures.columns ? ["Values"] : [])];
    const cells = (it) => [
      nameOf(it),
      type(page, it),
      [Prose.rich(it.description), details(page, it)],
      ...(figures.columns ? [statistics(figures, it).map((words) => h("small", {}, words))] : []),
    ];
    const textOf = (it) =>
      [it.name, it.type, Prose.plain(it.description), it.tags, it.terms, it.inherited.map((own) => own.tag)].join(" ");
    return Lists.filtered("columns", "Filter columns", page.columns, textOf, (some) =>
      Lists.table("columns", headers, some, cells, { step: 40 }),
    ).then((list) =>
      Parts.section(
        "columns",
        "Columns",
        page.columns.length,
        page.unknown?.includes("columns") && Parts.note("warn", "Not all of its columns could be seen."),
        list,
      ),
    );
  }

  async function keySection(page) {
    const code = (names) => h("code", {}, Dom.breakable([names].flat().join(", ")));
    const other = (urn, names) => [Parts.link(Data.assetAt(urn)), names.length > 0 && [" (", code(names), ")"]];
    const itsIndex = page.indexes?.find((it) => isOfTheKey(page, it));
    const rows = [
      ...(page.primaryKey?.length ? [["Primary key", code(page.primaryKey), h("small", {}, itsIndex?.name)]] : []),
      ...(page.references ?? []).map(([urn, own, theirs]) => ["Foreign key", code(own), ["to ", other(urn, theirs)]]),
      ...otherIndexes(page).map((it) => [
        it.unique ? (it.where ? "Unique in some rows" : "Unique index") : "Index",
        code(it.columns ?? ""),
        [it.where && h("div", {}, "where ", h("code", {}, it.where)), it.name && h("small", {}, it.name)],
      ]),
      ...(page.referrers ?? []).map(([urn, theirs, own]) => ["Referenced", code(own), ["by ", other(urn, theirs)]]),
    ];
    return (
      rows.length > 0 &&
      Parts.section(
        "keys",
        "Keys and indexes",
        rows.length,
        await Lists.table("keys", ["Kind", "Columns", "Details"], rows, (it) => it),
      )
    );
  }

  return { withInherited, details, type, statistics, section, keySection };
})();
