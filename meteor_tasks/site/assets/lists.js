// Lists that open as fast with thousands of items as with a few. Each has a name, under which the visit remembers it.
/* global Dom, Format, Parts, Visit */
/* exported Lists */
"use strict";

const Lists = (() => {
  const { h } = Dom;

  // Fills `into` a step at a time, and gives the button for the next. `render` may return a promise.
  async function stepwise(name, into, items, render, step) {
    const memory = Visit.memory();
    const more = h("button", { type: "button", class: "more" });
    let shown = 0;
    async function show(count) {
      const rows = await Promise.all(items.slice(shown, shown + count).map(render));
      into.append(...rows);
      memory[`${name} shown`] = shown += rows.length;
      more.textContent = `Show more (${Format.number(items.length - shown)} left)`;
      more.hidden = shown >= items.length;
      return rows;
    }
    let last = show(Math.max(step, memory[`${name} shown`] ?? 0));
    more.onclick = async () => {
      last = last.then(() => show(Math.max(step, Math.min(500, shown))));
      (await last)[0]?.querySelector("a")?.focus({ preventScroll: true });
    };
    await last;
    return more;
  }

  async function list(name, items, render, step = 20) {
    const element = h("ul", { class: "rows" });
    return [element, await stepwise(name, element, items, async (item) => h("li", {}, await render(item)), step)];
  }

  // On a phone each row becomes a block, and a cell shows its header if that is in `labelled`.
  async function table(name, headers, items, cells, { step = 20, labelled = [], numeric = [], heads = headers } = {}) {
    const body = h("tbody");
    const classOf = (at) => (numeric.includes(headers[at]) ? "number" : null);
    const head = h(
      "tr",
      {},
      heads.map((it, at) =>
        h("th", { scope: "col", class: classOf(at), "aria-sort": it.dataset?.sort, "data-vacant": !it.dataset }, it),
      ),
    );
    // A header shows once there is something below it, unless it is a button.
    function cell(content, at) {
      const own = h("td", { class: classOf(at), "data-label": labelled.includes(headers[at]) && headers[at] }, content);
      if (own.firstChild) head.children[at].removeAttribute("data-vacant");
      return own;
    }
    const row = async (item) => h("tr", {}, (await cells(item)).map(cell));
    return [
      h("table", { class: `list ${name}` }, h("thead", {}, head), body),
      await stepwise(name, body, items, row, step),
    ];
  }

  // A box that narrows the items to those whose text has all that is typed. A short list gets none.
  async function filtered(name, label, items, textOf, render, least = 10) {
    const memory = Visit.memory();
    const results = h("div");
    const box = h("input", {
      type: "search",
      class: "filter",
      placeholder: label,
      "aria-label": label,
      value: memory[`${name} filter`],
    });
    let texts;
    async function show() {
      const typed = box.value;
      const words = typed.toLowerCase().split(/\s+/).filter(Boolean);
      if (words.length) texts ??= items.map((it) => textOf(it).toLowerCase());
      const fitting = items.filter((_, at) => words.every((word) => texts[at].includes(word)));
      const content = fitting.length ? await render(fitting) : Parts.empty("Nothing fits the filter.");
      if (typed === box.value) Dom.fill(results, content);
    }
    box.oninput = async () => {
      Object.assign(memory, { [`${name} filter`]: box.value, [`${name} shown`]: 0 });
      await show();
      Dom.shown();
    };
    await show();
    return [items.length > least && box, results];
  }

  return { list, table, filtered };
})();
