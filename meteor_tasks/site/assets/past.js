// An asset's history: its rows over time, and its changes.
/* global Changes, Data, Dom, Format, Lists, Parts */
/* exported Past */
"use strict";

const Past = (() => {
  const { h, svg } = Dom;
  const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [190, 52, 14, 12, 26];

  const pointsOf = (figures) =>
    (figures.track?.[2] ?? "")
      .split(" ")
      .filter(Boolean)
      .map((it) => it.split(":").map(Number));

  // The source's own time, or else the last run that saw a write.
  const changedAt = (page, figures) => figures.modified ?? page.updated ?? figures.track?.[0];

  // A round number at or above the highest count, that halves well.
  function ceiling(most) {
    const unit = 10 ** Math.floor(Math.log10(Math.max(most, 10)));
    return [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].map((it) => it * unit).find((it) => it >= most);
  }

  function plot(points, until, events) {
    const figure = h("figure", { class: "plot" });
    const [[start, first], [, last]] = [points[0], points.at(-1)];
    const when = until - start < 3 * 864e5 ? Format.moment : Format.day;
    if (points.length === 1)
      return h("p", { class: "steady" }, `It has had ${Format.count(first, "row")} in every run since ${when(start)}.`);
    const words = `From ${Format.count(first, "row")} on ${when(start)} to ${Format.number(last)} on ${when(until)}.`;
    const caption = h("figcaption", {}, words);
    function draw() {
      const [width, top] = [figure.clientWidth, ceiling(Math.max(...points.map(([, rows]) => rows)))];
      const x = (time) => LEFT + ((time - start) / (until - start)) * (width - LEFT - RIGHT);
      const y = (rows) => HEIGHT - BOTTOM - (rows / top) * (HEIGHT - TOP - BOTTOM);
      // A count holds until the run that finds another.
      const line = `M${x(start)} ${y(first)}${points.map(([time, rows]) => `H${x(time)}V${y(rows)}`).join("")}H${x(until)}`;
      const dot = svg("circle", { r: 4, cx: x(until), cy: y(last) });
      function onpointermove({ offsetX }) {
        const [time, rows] = points.findLast(([at]) => x(at) <= offsetX + 4) ?? points[0];
        dot.setAttribute("cx", x(time));
        dot.setAttribute("cy", y(rows));
        caption.textContent = `${Format.count(rows, "row")} on ${Format.moment(time)}.`;
      }
      Dom.fill(
        figure,
        caption,
        svg(
          "svg",
          { width: "100%", height: HEIGHT, role: "img", "aria-label": words, onpointermove, onpointerleave: draw },
          [0, top / 2, top].map((rows) => [
            svg("path", { class: "grid", d: `M${LEFT} ${y(rows)}H${width - RIGHT}` }),
            svg("text", { x: LEFT - 8, y: y(rows) + 4, "text-anchor": "end" }, Format.short(rows)),
          ]),
          svg("text", { x: LEFT, y: HEIGHT - 6 }, when(start)),
          svg("text", { x: width - RIGHT, y: HEIGHT - 6, "text-anchor": "end" }, when(until)),
          svg("path", { class: "area", d: `${line}V${y(0)}H${x(start)}z` }),
          svg("path", { class: "line", d: line }),
          events
            .filter((it) => it.at >= start && it.at <= until && it.changes.some((own) => own.breaking))
            .map((it) =>
              svg("path", { class: "event", d: `M${x(it.at)} ${TOP}V${y(0)}` }, svg("title", {}, "A breaking change")),
            ),
          dot,
        ),
      );
      caption.textContent = words;
    }
    Dom.whenShown(() => {
      draw();
      new ResizeObserver(draw).observe(figure);
    });
    return figure;
  }

  function event({ at, changes }) {
    const reach = ({ sure, unsure }) =>
      [sure && `affected ${Format.number(sure)}`, unsure && `may have affected ${Format.number(unsure)}`]
        .filter(Boolean)
        .join(", and ");
    return [
      h("div", { class: "when" }, at ? [Format.day(at), h("small", {}, Parts.time(at))] : "In the comparison"),
      Changes.lines(changes, (it) => reach(it) && Parts.muted(` · ${reach(it)}`)),
    ];
  }

  async function section(urn, figures) {
    const [events, points] = [((await Data.lookup("history", urn)) ?? []).toReversed(), pointsOf(figures)];
    const since = Data.summary.historySince;
    const until = Math.max(Data.summary.collected[figures.recipe], points.at(-1)?.[0]);
    return (
      (since || events.length > 0) &&
      Parts.section(
        "history",
        "History",
        events.reduce((sum, it) => sum + it.changes.length, 0),
        points.length > 0 && until > points[0][0] && plot(points, until, events),
        events.length
          ? h("div", { class: "timeline" }, await Lists.list("history", events, event, 6))
          : Parts.empty(
              `No change to its definition has been seen. The catalog's history begins on ${Format.day(since)}.`,
            ),
      )
    );
  }

  return { changedAt, section };
})();
