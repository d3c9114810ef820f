// An asset's lineage: a picture of its neighbourhood, and lists of all that lies upstream and downstream.
/* global App, Checks, Data, Dom, Format, Frame, Lists, Parts, Path, People, Visit, Walks */
/* exported Lineage */
"use strict";

const Lineage = (() => {
  const { h } = Dom;
  const NEIGHBOURS_SHOWN = 5;
  const BOXES_AT_FIRST = 14;
  const ROWS_SHOWN = 7;
  const BOXES_WITH_COLUMNS = 10;
  const PHONE = 700;
  const MOST_ARROWS = 20;

  // Dashboards matter most to those who ask, and a chart has its dashboard to stand for it.
  const weight = (asset) => ({ dashboard: 0, chart: 1 })[asset.role] ?? 2;
  const dashboardsFirst = (items) => items.toSorted((one, other) => weight(one.asset) - weight(other.asset));

  function neighbours(paths, direction) {
    const all = paths?.[direction].map((number) => paths.assets[number]) ?? [];
    const urns = new Set(all.map((it) => it.urn));
    return all.filter((it) => !urns.has(it.dashboard?.urn)).sort((one, other) => weight(one) - weight(other));
  }

  // `opened` has the sides, such as `down URN`, that the reader has asked for.
  async function neighbourhood(page, opened) {
    const [assets, folds] = [new Map([[page.urn, page]]), []];
    const [levels, seen] = [{ up: [page], down: [page] }, new Set()];
    const sides = new Map([[page.urn, ["up", "down"]]]);
    for (let depth = 0; levels.up.length || levels.down.length; depth++) {
      for (const direction of ["up", "down"]) {
        const level = levels[direction].splice(0);
        for (const [at, paths] of (await Promise.all(level.map((it) => Data.paths(it.urn)))).entries()) {
          const side = `${direction} ${level[at].urn}`;
          const next = neighbours(paths, direction).filter((it) => !assets.has(it.urn));
          const isWanted =
            depth === 0 ||
            opened.includes(side) ||
            (depth < 2 && assets.size + Math.min(next.length, NEIGHBOURS_SHOWN) <= BOXES_AT_FIRST);
          if (!isWanted || seen.has(side)) continue;
          seen.add(side);
          const room = NEIGHBOURS_SHOWN * 2 ** opened.filter((it) => it === `more ${side}`).length;
          const shown = next.length > room + 1 ? next.slice(0, room) : next;
          if (shown.length < next.length)
            folds.push({ side, direction, of: level[at].urn, count: next.length - shown.length });
          for (const asset of shown) assets.set(asset.urn, asset) && sides.set(asset.urn, [direction]);
          levels[direction].push(...shown);
        }
      }
    }
    return { assets, folds, sides };
  }

  // The columns that matter are those that flow into or out of the asset's own first few.
  function columnArrows(page, paths, urns, count) {
    const each = urns.flatMap((urn) =>
      [...(paths.get(urn)?.names ?? []), null].flatMap((column) =>
        Walks.sources(paths.get(urn), { column, into: "" })
          .filter((it) => it.column !== null && paths.has(it.asset.urn))
          .map((it) => ({ from: it.asset.urn, fromRow: it.column, to: urn, toRow: column, class: "value" })),
      ),
    );
    // A statement also uses each column that it passes on, and one arrow is enough.
    const start = (it) => `${it.from} ${it.fromRow} ${it.to}`;
    const passedOn = new Set(each.filter((it) => it.toRow !== null).map(start));
    const all = each.filter((it) => it.toRow !== null || !passedOn.has(start(it)));
    const [into, outOf] = [
      Map.groupBy(all, (it) => `${it.to} ${it.toRow}`),
      Map.groupBy(all, (it) => `${it.from} ${it.fromRow}`),
    ];
    const names = [
      ...(page.columns.length ? page.columns.map((it) => it.name) : (paths.get(page.urn).names ?? [])),
      null,
    ];
    const score = (name) => into.has(`${page.urn} ${name}`) + outOf.has(`${page.urn} ${name}`);
    const chosen = new Set(
      names
        .filter(score)
        .sort((one, other) => score(other) - score(one))
        .slice(0, count),
    );
    const rows = new Map(urns.map((urn) => [urn, new Set()]));
    const arrows = new Set();
    for (const [next, end] of [
      [into, (it) => [it.from, it.fromRow]],
      [outOf, (it) => [it.to, it.toRow]],
    ]) {
      const pending = names.filter((it) => chosen.has(it)).map((name) => [page.urn, name]);
      for (const [urn, name] of pending) if (name !== null) rows.get(urn).add(name);
      for (const place of pending) {
        for (const arrow of next.get(`${place[0]} ${place[1]}`) ?? []) {
          const [urn, name] = end(arrow);
          if (name !== null && !rows.get(urn).has(name)) {
            if (rows.get(urn).size >= ROWS_SHOWN) continue;
            rows.get(urn).add(name);
            pending.push([urn, name]);
          }
          arrows.add(arrow);
        }
      }
    }
    return arrows.size > MOST_ARROWS && count > 2
      ? columnArrows(page, paths, urns, count - 2)
      : { rows, arrows: [...arrows] };
  }

  async function graphOf(page, memory, change) {
    const { assets, folds, sides } = await neighbourhood(page, memory.opened);
    const urns = [...assets.keys()];
    const [each, pages] = await Promise.all(
      [Data.paths, Data.page].map((load) => Promise.all(urns.map((urn) => load(urn)))),
    );
    const paths = new Map(urns.map((urn, at) => [urn, each[at]]));
    const detailed = columnArrows(page, paths, urns, ROWS_SHOWN);
    // Among many boxes, or on a phone, columns would be in the way until the reader asks for them.
    memory.withColumns ??= urns.length <= BOXES_WITH_COLUMNS && innerWidth > PHONE;
    const { rows, arrows } = memory.withColumns ? detailed : { rows: new Map(), arrows: [] };
    const joined = new Set(arrows.map((it) => `${it.from} ${it.to}`));
    const boxes = urns.map((urn, at) => {
      const asset = assets.get(urn);
      for (const input of neighbours(each[at], "up").filter(
        (it) => assets.has(it.urn) && !joined.has(`${it.urn} ${urn}`),
      ))
        arrows.push({ from: input.urn, to: urn });
      const buttons = sides.get(urn).flatMap((side) => {
        const hidden = neighbours(each[at], side).filter((it) => !assets.has(it.urn)).length;
        const label = `Show ${Format.number(hidden)} more ${side}stream of ${asset.name}`;
        return hidden && !folds.some((it) => it.side === `${side} ${urn}`)
          ? [{ side, label, action: () => change(`${side} ${urn}`, urn) }]
          : [];
      });
      const shown = [...(rows.get(urn) ?? [])];
      const left = (pages[at]?.columns.length ?? 0) - shown.length;
      return {
        id: urn,
        asset,
        buttons,
        class: urn === page.urn ? "focus" : "",
        problem: pages[at] && Checks.inBrief(pages[at]),
        rows: shown.map((name) => ({ id: name, label: name, href: Dom.assetHref(asset, name) })),
        note: shown.length > 0 && left > 0 && Format.count(left, "more column"),
      };
    });
    for (const { side, direction, of, count } of folds) {
      const action =
        of === page.urn && count > 40 ? () => App.showSection(`${direction}stream`) : () => change(`more ${side}`, of);
      boxes.push({ id: side, label: `${Format.number(count)} more`, action });
      arrows.push(direction === "up" ? { from: side, to: of } : { from: of, to: side });
    }
    return { boxes, arrows, focus: page.urn, hasRows: [...detailed.rows.values()].some((it) => it.size) };
  }

  async function picture(page) {
    const memory = (Visit.memory().lineage ??= { opened: [] });
    async function change(side, focus) {
      memory.opened.push(side);
      frame.show({ ...(await graphOf(page, memory, change)), focus });
      frame.view.querySelector(`[data-id="${CSS.escape(focus)}"] .head`).focus();
    }
    const onchange = async ({ target }) => {
      memory.withColumns = target.checked;
      frame.show(await graphOf(page, memory, change));
    };
    const graph = await graphOf(page, memory, change);
    const { hasRows } = graph;
    const tools =
      hasRows && h("label", {}, h("input", { type: "checkbox", checked: memory.withColumns, onchange }), "Columns");
    const frame = Frame.frame(`The lineage of ${page.name}`, graph, {
      tools,
      legend: hasRows ? [["hint", "Choose a column to see its whole path."]] : [],
    });
    return frame.element;
  }

  const textOf = (asset) => `${Format.fullName(asset)} ${Parts.where(asset)}`;
  const ownersOf = async (asset) => People.links((await Data.page(asset.urn))?.owners);

  async function sideList(page, paths, direction) {
    const [name, memory] = [`${direction}stream`, Visit.memory()];
    const direct = neighbours(paths, direction).map((asset) => ({ asset, distance: 1 }));
    if (!direct.length && direction === "down" && ["dashboard", "chart"].includes(page.role)) return null;
    const body = h("div");
    async function show() {
      const items = dashboardsFirst(memory[`all ${name}`] ? await Walks.reachable(page, direction) : direct);
      const row = async ({ asset, distance }) => [
        Parts.named(asset),
        h("div", { class: "aside" }, await ownersOf(asset), distance > 1 && h("small", {}, `${distance} steps away`)),
      ];
      Dom.fill(
        body,
        await Lists.filtered(
          name,
          `Filter ${Format.number(items.length)} ${name}`,
          items,
          (it) => textOf(it.asset),
          (some) => Lists.list(name, some, row, 8),
          8,
        ),
      );
    }
    const onchange = ({ target }) => {
      memory[`all ${name}`] = target.checked;
      return show();
    };
    if (direct.length) await show();
    return h(
      "div",
      { id: name, tabindex: -1 },
      h(
        "h3",
        {},
        direction === "up" ? "Made from" : "Used by",
        h("span", { class: "count" }, Format.number(direct.length)),
        direct.length > 0 &&
          h(
            "label",
            {},
            h("input", { type: "checkbox", checked: Boolean(memory[`all ${name}`]), onchange }),
            `All ${name}`,
          ),
      ),
      direct.length
        ? body
        : Parts.empty(
            direction === "up" ? "Nothing that was collected fills it." : "Nothing that was collected reads it.",
          ),
    );
  }

  // What could hide a reader of these assets, as `meteor impact` reports it.
  async function blindSpots(urns) {
    const spots = (await Data.json(Data.summary.blindSpots)).filter(([system]) =>
      urns.some((urn) => urn.startsWith(system)),
    );
    const messages = [...new Set(spots.flatMap(([, , its]) => its))];
    return (
      messages.length > 0 &&
      Parts.note(
        "unknown",
        h(
          "details",
          {},
          h("summary", {}, "There may be more readers: not all lineage is known."),
          h(
            "ul",
            {},
            messages.map((it) => h("li", {}, it)),
            spots.some(([, count, its]) => count > its.length) && h("li", {}, "There are more like these."),
          ),
        ),
      )
    );
  }

  async function section(page, paths) {
    const gaps = [
      page.unknown?.includes("lineage") && Parts.note("warn", "Not all of its sources could be worked out."),
      await blindSpots([page.urn, ...(paths?.urns ?? [])]),
    ];
    if (!paths?.up.length && !paths?.down.length) {
      return Parts.section(
        "lineage",
        "Lineage",
        0,
        Parts.empty("Nothing that was collected fills it or reads it."),
        gaps,
      );
    }
    const drawn =
      page.role === "chart"
        ? Path.ofAChart(page)
        : Promise.all([Parts.isFormula(page) && page.columns.length === 1 && Path.ofAFormula(page), picture(page)]);
    const [figure, ...sides] = await Promise.all([drawn, sideList(page, paths, "up"), sideList(page, paths, "down")]);
    return Parts.section("lineage", "Lineage", 0, figure, h("div", { class: "halves" }, sides), gaps);
  }

  return { section, neighbours, dashboardsFirst, textOf, ownersOf, blindSpots };
})();
