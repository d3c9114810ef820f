// The page of a source, a database or a schema. A schema's has its foreign keys, and a list that sorts.
/* global Asset, Checks, Data, Dom, Format, Frame, Icons, Lists, Parts, Past, Prose, Search, Visit */
/* exported Place */
"use strict";

const Place = (() => {
  const { h } = Dom;
  const TABLES_DRAWN = 30;
  const SORTS = {
    Name: (it) => it.page.name.toLowerCase(),
    Rows: (it) => it.figures.total_rows,
    Size: (it) => it.figures.size_bytes,
    "Times used": (it) => it.figures.usage_count,
    Readers: (it) => it.readers || undefined,
    "Last changed": (it) => Past.changedAt(it.page, it.figures) ?? undefined,
  };
  const SHOWN_AS = {
    Rows: (it) => Format.short(it),
    Size: (it) => Format.bytes(it),
    "Times used": (it) => Format.short(it),
    Readers: (it) => Format.number(it),
    "Last changed": (it) => Parts.time(it),
  };

  // The names that lead to the place that an address gives.
  function named(given) {
    try {
      return [JSON.parse(given.in)].flat().map(String);
    } catch {
      return [given.in ?? ""];
    }
  }

  // What lies directly in a place, each with its name and the number of its assets.
  function childrenOf(places, path) {
    const inside = places.filter(
      ([place]) => place.length > path.length && path.every((name, at) => place[at] === name),
    );
    return [...Map.groupBy(inside, ([place]) => place[path.length])].map(([name, its]) => ({
      name,
      path: [...path, name],
      count: its.reduce((sum, [, count]) => sum + count, 0),
    }));
  }

  // The tables that have the most keys, and then their neighbours, as far as there is room.
  function keysAmong(pages) {
    const keys = pages.flatMap((page) => [
      ...(page.references ?? []).map(([to, own, theirs]) => ({ from: page.urn, to, own, theirs })),
      ...(page.referrers ?? []).map(([from, own, theirs]) => ({ from, to: page.urn, own, theirs })),
    ]);
    const unique = [...new Map(keys.map((it) => [JSON.stringify([it.from, it.to, it.own]), it])).values()];
    const byTable = Map.groupBy(
      unique.flatMap((it) => [
        [it.from, it.to],
        [it.to, it.from],
      ]),
      ([urn]) => urn,
    );
    const chosen = new Set();
    for (const [urn] of [...byTable].sort((one, other) => other[1].length - one[1].length)) {
      for (const it of [urn, ...byTable.get(urn).map(([, other]) => other)])
        if (chosen.size < TABLES_DRAWN) chosen.add(it);
    }
    return { total: byTable.size, keys: unique.filter((it) => chosen.has(it.from) && chosen.has(it.to)) };
  }

  function diagram(shown, all) {
    const { total, keys } = keysAmong(shown);
    const [boxes, pages] = [new Map(), new Map(all.map((it) => [it.urn, it]))];
    function box(urn, names) {
      const page = pages.get(urn);
      const asset = page ?? Data.assetAt(urn);
      const caption = page ? Format.count(page.columns.length, "column") : `In ${asset.place || "another place"}`;
      if (!boxes.has(urn))
        boxes.set(urn, { id: urn, asset, caption, class: page ? "fixed" : "fixed foreign", rows: [] });
      const { rows } = boxes.get(urn);
      for (const name of [...(page?.primaryKey ?? []), ...names]) {
        if (!rows.some((it) => it.id === name))
          rows.push({
            id: name,
            label: name,
            icon: page?.primaryKey?.includes(name) && "key",
            href: Dom.assetHref(asset, name),
          });
      }
    }
    const arrows = keys.flatMap(({ from, to, own, theirs }) => {
      box(from, own);
      box(to, theirs);
      return own.length ? own.map((name, at) => ({ from, fromRow: name, to, toRow: theirs[at] })) : [{ from, to }];
    });
    const hint =
      boxes.size < total
        ? `${boxes.size} of ${Format.number(total)} tables with keys. Filter to see the others.`
        : "An arrow goes from a foreign key to the column that it refers to.";
    const focus = keys[0]?.to;
    return (
      arrows.length > 0 &&
      Frame.frame("The foreign keys", { boxes: [...boxes.values()], arrows, focus }, { legend: [["hint", hint]] })
        .element
    );
  }

  // A schema's tables have one place. Triggers or measures may differ in nothing else.
  function inBrief(page) {
    const words = Prose.plain(page.description).slice(0, 200) || Format.kind(page);
    const place = !Asset.isTable(page) && (page.dashboards?.[0][1] ?? page.place);
    return place ? `${place} · ${words}` : words;
  }

  async function sortable(items, headers) {
    const [memory, holder] = [Visit.memory(), h("div")];
    const cells = (it) => [
      h(
        "div",
        { class: "named" },
        Icons.of(it.page),
        h(
          "div",
          {},
          Parts.link(it.page),
          Checks.inBrief(it.page) && Parts.result("fail", Checks.inBrief(it.page)),
          h("small", { class: "brief" }, inBrief(it.page)),
        ),
      ),
      ...headers.slice(1).map((name) => (SORTS[name](it) === undefined ? "" : SHOWN_AS[name](SORTS[name](it)))),
    ];
    async function show() {
      const [by, sign] = memory.sort ?? ["Name", 1];
      const keyed = items.map((it) => [SORTS[by](it), it]);
      // What is not known comes last in both directions.
      keyed.sort(
        ([one], [other]) => (one === undefined) - (other === undefined) || sign * ((one > other) - (one < other)),
      );
      const heads = headers.map((name) =>
        h(
          "button",
          {
            type: "button",
            class: "sort",
            "data-sort": name === by && (sign > 0 ? "ascending" : "descending"),
            onclick: async () => {
              memory.sort = [name, name === by ? -sign : name === "Name" ? 1 : -1];
              await show();
              holder.querySelector("[data-sort]").focus();
            },
          },
          name,
        ),
      );
      Dom.fill(
        holder,
        await Lists.table(
          "assets",
          headers,
          keyed.map(([, it]) => it),
          cells,
          { step: 50, heads, numeric: headers.slice(1), labelled: headers.slice(1) },
        ),
      );
    }
    await show();
    return holder;
  }

  async function assetsIn(numbers) {
    const pages = await Promise.all(numbers.map(Data.pageAt));
    const items = await Promise.all(
      pages.map(async (page) => ({ page, figures: await Data.figures(page.urn), readers: page.readerCount })),
    );
    const headers = Object.keys(SORTS).filter((name) => items.some((it) => SORTS[name](it) !== undefined));
    const textOf = (it) => `${it.page.name} ${Prose.plain(it.page.description)}`;
    return Lists.filtered("assets", "Filter by name or description", items, textOf, async (some) => [
      diagram(
        some.map((it) => it.page),
        pages,
      ),
      await sortable(some, headers),
    ]);
  }

  async function view(given) {
    const [path, places] = [named(given), await Data.json(Data.summary.places)];
    const children = childrenOf(places, path);
    const numbers = Search.numbersOf(
      await Search.within((place) => place.length === path.length && path.every((name, at) => place[at] === name)),
    );
    if (!children.length && !numbers.length)
      return [h("h1", {}, "Not found"), h("p", { class: "lead" }, `${path.join(" / ")} is not in this catalog.`)];
    const inside = places.filter(([place]) => path.every((name, at) => place[at] === name));
    const child = (it) => [
      h("div", { class: "named" }, Icons.icon("database"), h("a", { href: Parts.placeHref(it.path) }, it.name)),
      h("div", { class: "aside" }, Format.number(it.count)),
    ];
    return [
      Parts.trail(path.length > 1 ? Parts.placeTrail(path.slice(0, -1)) : h("a", { href: "#/" }, "Sources")),
      h(
        "div",
        { class: "title" },
        h("span", { class: "emblem" }, Icons.icon("database")),
        h("h1", {}, Dom.breakable(path.at(-1))),
        h(
          "div",
          { class: "actions" },
          h("a", { class: "button", href: Dom.href("search", { in: given.in }) }, Icons.icon("search"), "Search here"),
        ),
      ),
      h(
        "p",
        { class: "lead" },
        `${Format.count(
          children.reduce((sum, it) => sum + it.count, numbers.length),
          "asset",
        )}, collected `,
        Parts.time(inside.reduce((oldest, [, , time]) => Math.min(oldest, time), Infinity)),
        ".",
      ),
      children.length > 0 &&
        (await Lists.filtered(
          "children",
          "Filter",
          children,
          (it) => it.name,
          (some) => Lists.list("children", some, child, 50),
        )),
      numbers.length > 0 && (await assetsIn(numbers)),
    ];
  }

  return { named, childrenOf, view };
})();
