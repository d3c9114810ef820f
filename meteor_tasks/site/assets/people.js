// Owners: their names, how to reach them, and what they own. An owner's id is the e-mail address, or else the name.
/* global Data, Dom, Format, Icons, Lists, Parts, Results, Search */
/* exported People */
"use strict";

const People = (() => {
  const { h } = Dom;
  let people = new Map();

  const load = Data.once(async () => {
    people = new Map((await Data.json(Data.summary.people)).map(([id, name, email]) => [id, { name, email }]));
  });
  const nameOf = (id) => people.get(id)?.name ?? id;
  const link = (id) => h("a", { href: Dom.href("owner", { id }) }, nameOf(id));

  function inFull(id) {
    const { name, email } = people.get(id) ?? {};
    return email && name.toLowerCase() !== email ? `${name} <${email}>` : id;
  }

  function mail(id, label) {
    const email = people.get(id)?.email;
    return (
      email &&
      h("a", { href: `mailto:${encodeURIComponent(email).replace("%40", "@")}` }, label ?? Dom.breakable(email))
    );
  }

  // For below a name, which may be the address itself.
  const reach = (id) => mail(id, nameOf(id) === id ? "Send an e-mail" : undefined);
  const contact = (id) => h("div", {}, link(id), h("small", {}, reach(id)));

  async function everyone() {
    const cells = ([id, count]) => [
      h("div", { class: "named" }, Icons.icon("person"), link(id)),
      mail(id),
      Format.number(count),
    ];
    const [owners] = await Promise.all([Search.values("owner"), load()]);
    const table = (some) =>
      Lists.table("owners", ["Owner", "E-mail", "Owns"], some, cells, {
        step: 50,
        numeric: ["Owns"],
        labelled: ["Owns"],
      });
    return [
      h("h1", {}, "Owners"),
      h("p", { class: "lead" }, "Whom to ask about a table or a dashboard."),
      owners.length
        ? await Lists.filtered(
            "owners",
            "Filter owners",
            owners.toSorted((one, other) => other[1] - one[1]),
            ([id]) => inFull(id),
            table,
          )
        : Parts.empty("Nothing has an owner yet."),
    ];
  }

  async function view({ id = "" }) {
    await load();
    if (!people.has(id))
      return [h("h1", {}, "Not found"), h("p", { class: "lead" }, `${id} owns nothing in this catalog.`)];
    const owned = Search.numbersOf(await Search.having("owner", (it) => it === id));
    const among = async (facet, fits) => {
      const wanted = new Set(Search.numbersOf(await Search.having(facet, fits)));
      return owned.filter((it) => wanted.has(it));
    };
    const [troubled, dashboards] = await Promise.all([
      among("problem", () => true),
      among("role", (it) => it === "dashboard"),
    ]);
    const shown = new Set(dashboards);
    const part = async (name, title, numbers) =>
      numbers.length > 0 && Parts.section(name, title, numbers.length, await Results.list(name, numbers));
    return [
      Parts.trail(h("a", { href: Dom.href("owners") }, "Owners")),
      h(
        "div",
        { class: "title" },
        h("span", { class: "emblem" }, Icons.icon("person")),
        h("h1", {}, nameOf(id)),
        h(
          "div",
          { class: "actions" },
          h("a", { class: "button", href: Dom.href("search", { owner: id }) }, "Search what they own"),
          Data.summary.runs.some((run) => run.breaking) &&
            h("a", { class: "button", href: Dom.href("changes", { owner: id }) }, "What broke for them"),
        ),
      ),
      h("p", { class: "lead" }, reach(id) || "No e-mail address is known."),
      await Promise.all([
        part("attention", "Needs attention", troubled),
        part("dashboards", "Dashboards", dashboards),
        part(
          "owned",
          "Tables and more",
          owned.filter((it) => !shown.has(it)),
        ),
      ]),
    ];
  }

  return {
    load,
    nameOf,
    inFull,
    contact,
    everyone,
    view,
    has: (id) => people.has(id),
    links: (ids) => Dom.listed(ids?.map(link) ?? []),
  };
})();
