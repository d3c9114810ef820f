// Draws boxes with rows, and arrows from row to row.
//
// A box has an `id`, and either an `asset` or a `label` with an `action`. It may have a `note`, `buttons`, and
// `rows`, each with an `id`, a `label` and an `href`. An arrow goes `from` and `to` a box's id, and may have a
// `fromRow` and a `toRow`.
/* global Dom, Format, Icons, Layout, Parts */
/* exported Picture */
"use strict";

const Picture = (() => {
  const { h, svg } = Dom;
  const READABLE = 0.85;
  // The widest that a box may be, and the room between layers. The first pair that fits is taken.
  const SIZES = [
    [250, 72],
    [210, 52],
    [170, 40],
    [146, 32],
    [128, 28],
  ];
  const PHONE = 560;

  function rowOf(row) {
    const content = [row.icon && Icons.icon(row.icon), h("span", {}, Dom.breakable(row.label))];
    return h(
      row.href ? "a" : "div",
      { class: `row ${row.class ?? ""}`, href: row.href, tabindex: row.href && -1 },
      content,
    );
  }

  // The icon tells a table from a view, which leaves room for its schema.
  const captionOf = (asset) =>
    asset.place && asset.kind !== "missing"
      ? `${Format.source(asset.source)} · ${asset.place.split(".").at(-1)}`
      : Format.kind(asset);

  function boxOf(box) {
    const rows = new Map((box.rows ?? []).map((row) => [row.id, rowOf(row)]));
    const { asset } = box;
    const head = asset
      ? h(
          "a",
          {
            class: "head",
            href: Dom.assetHref(asset),
            tabindex: -1,
            title: `${Format.fullName(asset)}\n${Parts.where(asset)}`,
          },
          h("strong", {}, Dom.breakable(asset.name)),
          h("small", {}, Icons.of(asset), h("span", {}, box.caption ?? captionOf(asset))),
        )
      : h("button", { class: "head", type: "button", tabindex: -1, onclick: box.action }, box.label);
    const buttons = box.buttons?.map(({ side, label, action }) =>
      h(
        "button",
        { class: `grow ${side}`, type: "button", tabindex: -1, "aria-label": label, title: label, onclick: action },
        Icons.icon("plus"),
      ),
    );
    const element = h(
      "div",
      { class: `box ${asset ? "" : "fold"} ${box.class ?? ""}`, "data-id": box.id },
      head,
      [...rows.values()],
      box.problem && h("div", { class: "remark" }, Parts.result("fail", box.problem)),
      box.note && h("div", { class: "remark" }, box.note),
      buttons,
    );
    return { element, head, rows };
  }

  // Pointing at a row lights the arrows through it, in both directions.
  function lightOnHover(canvas, arrows) {
    function light({ target, type }) {
      const start = type.endsWith("out") ? null : target.closest(".row, .head");
      const lit = new Set(start ? [start] : []);
      for (const [near, far] of start
        ? [
            ["start", "end"],
            ["end", "start"],
          ]
        : []) {
        const isHead = start.matches(".head");
        const ports = new Set(isHead ? start.parentNode.children : [start]);
        for (const port of isHead ? [...ports] : ports) {
          for (const arrow of arrows.filter((it) => it[near] === port)) {
            lit.add(arrow.element).add(arrow[far]);
            ports.add(arrow[far]);
          }
        }
      }
      for (const it of canvas.querySelectorAll(".row, .arrow")) it.classList.toggle("lit", lit.has(it));
      canvas.classList.toggle("pointed", lit.size > 1);
    }
    for (const type of ["pointerover", "pointerout", "focusin", "focusout"]) canvas.addEventListener(type, light);
  }

  // Puts each box's rows in the order of the heights that their arrows come from or go to.
  function untangle(boxes, arrows) {
    const heights = new Map();
    const add = (port, height) => heights.set(port, [...(heights.get(port) ?? []), height]);
    for (const { route, start, end } of arrows.filter((it) => it.route)) {
      add(start, route[1][0].y + route[1][1]);
      add(end, route.at(-2)[0].y + route.at(-2)[1]);
    }
    const mean = (row) => heights.get(row)?.reduce((sum, it, _, all) => sum + it / all.length, 0) ?? -1;
    // Boxes that are neighbours must not both move, so only those at the ends do.
    for (const { head, rows } of boxes.filter(
      (it) => !(it.inputs.size && it.outputs.size) && !it.element.matches(".focus, .fixed"),
    )) {
      head.after(...[...rows.values()].sort((one, other) => mean(one) - mean(other)));
    }
  }

  function arranged(boxes, arrows, room, mustFit) {
    const middle = (port) => port.offsetTop + port.offsetHeight / 2 + 1;
    function measure(style) {
      for (const box of boxes) Object.assign(box.element.style, style);
      for (const box of boxes)
        Object.assign(box, {
          width: Math.ceil(box.element.getBoundingClientRect().width),
          height: box.element.offsetHeight,
        });
      for (const arrow of arrows) Object.assign(arrow, { leaves: middle(arrow.start), enters: middle(arrow.end) });
    }
    // If no size fits and the picture may scroll, it gets one that is easy to read.
    const sizes = mustFit ? SIZES : [...SIZES, SIZES[2]];
    for (const [at, [widest, spacing]] of room < PHONE ? [] : sizes.entries()) {
      measure({ width: "max-content", maxWidth: `${widest}px` });
      // A box is stretched to the width of its layer, where its names may need fewer lines.
      Layout.across(boxes, arrows, spacing);
      for (const box of boxes) box.element.style.width = `${box.width}px`;
      untangle(boxes, arrows);
      measure({});
      const size = Layout.across(boxes, arrows, spacing);
      const mayShrink = mustFit ? at === SIZES.length - 1 : at >= 2;
      if (size.width * (mayShrink ? READABLE : 0.95) <= room || at === SIZES.length) return size;
    }
    const gutter = room < PHONE ? 76 : 150;
    measure({ width: `${Math.min(420, room - gutter)}px`, maxWidth: "none" });
    return { ...Layout.down(boxes, arrows, gutter), isPile: true };
  }

  // `graph` has the `boxes`, the `arrows`, and the id of the box to keep in view as its `focus`.
  function draw(canvas, graph, room, mustFit) {
    const boxes = new Map(graph.boxes.map((box) => [box.id, boxOf(box)]));
    const port = (id, row) => boxes.get(id).rows.get(row) ?? boxes.get(id).head;
    const arrows = graph.arrows.map((it) => ({
      from: boxes.get(it.from),
      to: boxes.get(it.to),
      start: port(it.from, it.fromRow),
      end: port(it.to, it.toRow),
      class: it.class ?? "",
    }));
    const surface = h(
      "div",
      { class: "surface" },
      [...boxes.values()].map((box) => box.element),
    );
    Dom.fill(canvas, surface);
    const size = arranged([...boxes.values()], arrows, room, mustFit);
    for (const { element, x, y } of boxes.values()) Object.assign(element.style, { left: `${x}px`, top: `${y}px` });
    for (const arrow of arrows) {
      const [x, y] = size.isPile
        ? [arrow.to.x + arrow.to.width, arrow.to.y + arrow.enters - 3]
        : [arrow.to.x, arrow.to.y + arrow.enters];
      arrow.element = svg(
        "g",
        { class: `arrow ${arrow.class}` },
        svg("path", { d: arrow.path }),
        svg("path", { class: "tip", d: `M${x} ${y}l${size.isPile ? 7 : -7} -3.5v7z` }),
      );
    }
    surface.prepend(
      svg(
        "svg",
        { width: size.width, height: size.height, "aria-hidden": true },
        arrows.map((it) => it.element),
      ),
    );
    lightOnHover(surface, arrows);
    return { ...size, surface, focus: boxes.get(graph.focus)?.element };
  }

  return { READABLE, draw };
})();
