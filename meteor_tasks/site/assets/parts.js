// The pieces that several pages are made of.
/* global Data, Dom, Format, Icons, Prose, Visit */
/* exported Parts */
"use strict";

const Parts = (() => {
  const { h, href } = Dom;
  const RESULTS = {
    pass: ["pass", "Passes"],
    warn: ["warn", "Warns"],
    fail: ["fail", "Fails"],
    error: ["fail", "Could not run"],
  };

  const time = (at) =>
    h("time", { datetime: new Date(at).toISOString(), title: new Date(at).toString() }, Format.ago(at));
  const muted = (...content) => h("span", { class: "muted" }, content);
  const empty = (...content) => h("p", { class: "empty" }, content);
  const note = (tone, ...content) => h("div", { class: `note ${tone}` }, Icons.icon(tone), h("div", {}, content));

  // A metric or a measure has one column, which stands for itself.
  const isFormula = (asset) => ["metric", "measure"].includes(asset.kind);

  function link(asset, column) {
    const own = column && !isFormula(asset) ? `.${column}` : "";
    const title = Format.fullName(asset) + own;
    return h("a", { href: Dom.assetHref(asset, column), title }, Dom.breakable(asset.name + own));
  }

  // The scope tells production from staging, so it shows where a tool has several.
  function where(asset) {
    const hasTwin = Data.summary.sources.some((it) => it.source === asset.source && it.scope !== asset.scope);
    return [Format.kind(asset), hasTwin && asset.scope, asset.place, asset.dashboard?.name].filter(Boolean).join(" · ");
  }

  const named = (asset, ...more) =>
    h("div", { class: "named" }, Icons.of(asset), h("div", {}, link(asset), more, h("small", {}, where(asset))));

  function tag(name, origin) {
    const classes = `tag${origin ? " inherited" : ""}${/^pii\b/i.test(name) ? " personal" : ""}`;
    const title = origin && `Inherited from ${origin.name}.${origin.column}`;
    return h(
      "a",
      { class: classes, title, href: origin ? Dom.assetHref(origin, origin.column) : href("search", { tag: name }) },
      name,
      origin && h("small", {}, "inherited"),
    );
  }

  const term = (name) =>
    h("a", { class: "tag term", href: href("glossary", { term: name }) }, Icons.icon("book"), name);
  const tags = (described) => [
    described.tags?.map((it) => tag(it)),
    described.inherited?.map((it) => tag(it.tag, it)),
    described.terms?.map(term),
  ];
  const chips = (...content) => content.flat(Infinity).some(Boolean) && h("div", { class: "chips" }, content);

  function result(status, text) {
    const [tone, words] = RESULTS[status] ?? ["unknown", "Not run"];
    return h("span", { class: `status ${tone}`, title: text && words }, Icons.icon(tone), text ?? words);
  }

  function copyButton(label, text) {
    const onclick = async ({ currentTarget }) => {
      await navigator.clipboard.writeText(text);
      Dom.fill(currentTarget, Icons.icon("pass"), "Copied");
      setTimeout(() => Dom.fill(currentTarget, Icons.icon("copy"), label), 1500);
    };
    // Only a secure page has a clipboard.
    return navigator.clipboard && h("button", { type: "button", onclick }, Icons.icon("copy"), label);
  }

  function section(id, title, count, ...content) {
    const heading = h("h2", {}, title, count ? h("span", { class: "count" }, Format.number(count)) : null);
    return h("section", { id, tabindex: -1, "aria-label": title, "data-count": count || null }, heading, content);
  }

  // A long description starts folded, so that the facts stay on the first screen.
  function description(rich) {
    const text = h("div", { class: "description folded" }, Prose.rich(rich));
    const unfold = () => {
      text.classList.remove("folded");
      more.hidden = true;
    };
    const more = h(
      "button",
      {
        type: "button",
        class: "inline",
        onclick: () => {
          Visit.memory().isUnfolded = true;
          unfold();
        },
      },
      "Read all",
    );
    Dom.whenShown(() => (Visit.memory().isUnfolded || text.scrollHeight <= text.clientHeight + 40) && unfold());
    return rich ? [text, more] : h("p", { class: "description muted" }, "No description.");
  }

  const trail = (...links) => h("nav", { class: "trail", "aria-label": "Breadcrumb" }, Dom.listed(links.flat(), " / "));
  const placeHref = (place) => href("place", { in: JSON.stringify(place) });
  const placeTrail = (place) => place.map((name, at) => h("a", { href: placeHref(place.slice(0, at + 1)) }, name));
  const facts = (pairs) =>
    h(
      "dl",
      { class: "pairs" },
      pairs.filter((it) => it?.[1]).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
    );

  return {
    time,
    muted,
    empty,
    note,
    isFormula,
    link,
    where,
    named,
    tag,
    term,
    tags,
    chips,
    result,
    copyButton,
    section,
    description,
    trail,
    placeHref,
    placeTrail,
    facts,
  };
})();
