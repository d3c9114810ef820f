// One column's path, or one chart's: as a picture that shows nothing else, and in words.
/* global App, Data, Dom, Format, Frame, Lineage, Parts, Walks */
/* exported Path */
"use strict";

const Path = (() => {
  const { h } = Dom;
  const READERS_SHOWN = 10;
  const READERS_OF_ONE = 5;
  const ORIGINS_NAMED = 3;
  const LEGEND = {
    value: "Its values go here",
    rows: "A join or a filter depends on it",
    unsure: "Not known for certain",
  };

  // A chart is a row in the box of its dashboard.
  const boxOf = (asset) => asset.dashboard ?? asset;

  // Dashboards come first, each with the assets on the way to it, as far as there is room.
  function readersShown(start, affected) {
    const [shown, children] = [new Set([start.urn]), new Map()];
    for (const it of Lineage.dashboardsFirst([...affected.values()])) {
      const way = [];
      for (let hit = it; hit?.cause && !shown.has(boxOf(hit.asset).urn); hit = hit.cause) way.push(hit);
      const [urns, parent] = [new Set(way.map((hit) => boxOf(hit.asset).urn)), way.at(-1)?.cause.asset.urn];
      const hasRoom = shown.size + urns.size <= READERS_SHOWN + 1 && (children.get(parent) ?? 0) < READERS_OF_ONE;
      if (way.length && hasRoom && way.every((hit) => hit.isReader)) {
        urns.forEach((urn) => shown.add(urn));
        children.set(parent, (children.get(parent) ?? 0) + 1);
      }
    }
    return shown;
  }

  function graphOf(start, trace, impact) {
    const [boxes, arrows] = [new Map(), new Map()];
    function port({ asset, column }) {
      const own = boxOf(asset);
      if (!boxes.has(own.urn)) boxes.set(own.urn, { id: own.urn, asset: own, rows: [] });
      const row = asset.dashboard ? { id: asset.urn, label: asset.name, icon: "chart" } : { id: column, label: column };
      const { rows } = boxes.get(own.urn);
      if (row.id !== null && !rows.some((it) => it.id === row.id))
        rows.push({ ...row, href: Dom.assetHref(asset, column) });
      return [own.urn, row.id];
    }
    function join(source, target, kind) {
      const [[from, fromRow], [to, toRow]] = [port(source), port(target)];
      const id = JSON.stringify([from, fromRow, to, toRow]);
      if (
        (from !== to || fromRow !== toRow || kind === "value") &&
        (!arrows.has(id) || arrows.get(id).class === "unsure")
      ) {
        arrows.set(id, { from, fromRow, to, toRow, class: kind });
      }
    }
    const [focus, chosen] = port(start);
    Object.assign(boxes.get(focus), { class: "focus" }).rows.forEach((row) => {
      row.class = "chosen";
    });
    for (const { from, to } of trace.steps) join(from, to, from.column === null ? "unsure" : "value");
    for (const { asset, column } of trace.origins.filter((it) => !it.isCertain && boxes.has(it.asset.urn))) {
      boxes.get(asset.urn).note = column === null ? "Its columns are not traced" : "No more is known";
    }
    if (impact) {
      const shown = readersShown(start.asset, impact.affected);
      const steps = impact.steps.filter(
        (hit) => hit.isReader && [hit, hit.cause].every((it) => shown.has(boxOf(it.asset).urn)),
      );
      const pair = (hit) => `${hit.cause.asset.urn} ${boxOf(hit.asset).urn}`;
      const isToARow = (hit) => hit.column !== null || hit.asset.dashboard;
      const joined = new Set(steps.filter(isToARow).map(pair));
      for (const hit of steps.filter((it) => isToARow(it) || !joined.has(pair(it)))) {
        const isValue =
          hit.cause.column !== null && (hit.column !== null || ["chart", "dashboard"].includes(hit.asset.role));
        if (hit.asset.urn !== hit.cause.asset.urn || hit.column !== hit.cause.column || hit.goesOn) {
          join(hit.cause, hit, hit.isCertain ? (isValue ? "value" : "rows") : "unsure");
        }
      }
      for (const it of impact.affected.values()) {
        if (it.isWhole && it.asset.role !== "dashboard" && boxes.has(it.asset.urn))
          boxes.get(it.asset.urn).note ??= "Its rows depend on it";
      }
      const rest = [...impact.affected.values()].filter((it) => !boxes.has(boxOf(it.asset).urn)).length;
      if (rest) {
        boxes.set("", {
          id: "",
          label: `${Format.number(rest)} more affected`,
          action: () => App.showSection("affected"),
        });
        arrows.set("", { from: focus, fromRow: chosen, to: "" });
      }
    }
    return { boxes: [...boxes.values()], arrows: [...arrows.values()], focus };
  }

  function picture(start, trace, impact) {
    const graph = graphOf(start, trace, impact);
    const legend = Object.entries(LEGEND).filter(([kind]) => graph.arrows.some((it) => it.class === kind));
    return (
      graph.arrows.length > 0 &&
      Frame.frame(`The path of ${start.column ?? start.asset.name}`, graph, { mustFit: true, legend }).element
    );
  }

  function named(places) {
    const unique = [...new Map(places.map((it) => [`${it.asset.urn} ${it.column}`, it])).values()];
    const sorted = [...Map.groupBy(unique, (it) => it.asset.place).values()].flat();
    // A schema is named once, after the last of its columns.
    const each = sorted.map(({ asset, column }, at) => [
      Parts.link(asset, column),
      asset.place && asset.place !== sorted[at + 1]?.asset.place && Parts.muted(" in ", Dom.breakable(asset.place)),
    ]);
    const rest = h("span", { hidden: true }, ", ", Dom.listed(each.slice(ORIGINS_NAMED)));
    const more = h(
      "button",
      {
        type: "button",
        class: "inline",
        onclick: () => {
          [rest.hidden, more.hidden] = [false, true];
        },
      },
      `and ${each.length - ORIGINS_NAMED} more`,
    );
    return [Dom.listed(each.slice(0, ORIGINS_NAMED)), each.length > ORIGINS_NAMED && [rest, " ", more]];
  }

  // As pairs for `Parts.facts`.
  function inWords(start, { steps, origins }) {
    const isStart = (it) => it.asset.urn === start.asset.urn && it.column === start.column;
    if (!steps.length) {
      return [
        [
          "Starts",
          origins[0].isCertain
            ? "Here. It is made from no other column that was collected."
            : "Where it comes from is not known.",
        ],
      ];
    }
    const [sure, unsure] = [true, false].map((side) => origins.filter((it) => it.isCertain === side && !isStart(it)));
    const direct = steps.filter((it) => isStart(it.to)).map((it) => it.from);
    return [
      steps.length > direct.length && [start.column === null ? "Shows" : "Made from", named(direct)],
      sure.length > 0 && ["Starts at", named(sure)],
      unsure.length > 0 && ["Traced as far as", [named(unsure), Parts.muted(". No more is known.")]],
      origins.some(isStart) && ["Not traced", "It may have other sources too."],
    ];
  }

  async function ofAChart(page) {
    const start = { asset: { ...page, dashboard: page.dashboards && Data.asset(page.dashboards[0]) }, column: null };
    const trace = await Walks.trace(start.asset, null);
    return [Parts.facts(inWords(start, trace)), picture(start, trace, null)];
  }

  async function ofAFormula(page) {
    const start = { asset: page, column: page.columns[0].name };
    const trace = await Walks.trace(page, start.column);
    const whole = h("a", { href: Dom.assetHref(page, start.column) }, "See its whole path, and what it affects");
    return Parts.facts([...(trace.steps.length ? inWords(start, trace) : []), ["Path", whole]]);
  }

  return { picture, inWords, ofAChart, ofAFormula };
})();
