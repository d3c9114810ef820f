// The page of one asset.
/* global App, Checks, Column, Columns, Data, Dom, Format, Icons, Lineage, Lists, Parts, Past, People, Prose */
/* exported Asset */
"use strict";

const Asset = (() => {
  const { h } = Dom;
  const FACTS = {
    sql_path: "File",
    owner: "Owning login",
    exposure_type: "Kind of exposure",
    partition_key: "Partitioned by",
  };

  const isTable = (asset) => ["dataset", "table_model", "table_source"].includes(asset.role);
  const placeOf = (page) => page.in ?? [];
  const trailOf = (page) => [
    ...Parts.placeTrail(placeOf(page)),
    ...(page.dashboards?.slice(0, 1).map((it) => Parts.link(Data.asset(it))) ?? []),
  ];

  const card = (title, main, small) =>
    h("div", {}, h("dt", {}, title), h("dd", {}, h("div", { class: "figure" }, main), small && h("small", {}, small)));

  function size({ total_rows: rows, size_bytes: bytes }) {
    const figures = [
      rows !== undefined &&
        h("span", { title: Format.count(rows, "row") }, `${Format.short(rows)} ${rows === 1 ? "row" : "rows"}`),
      bytes !== undefined && Format.bytes(bytes),
    ];
    return figures.filter(Boolean);
  }

  function use(figures, paths) {
    const readers = Lineage.neighbours(paths, "down");
    const dashboards = readers.filter((it) => it.role === "dashboard").length;
    const counted = figures.usage_count !== undefined && [
      `Used ${Format.short(figures.usage_count)} ${figures.usage_count === 1 ? "time" : "times"}`,
      figures.last_used && h("div", {}, "Last used ", Parts.time(figures.last_used)),
    ];
    const kinds = dashboards > 0 && Format.count(dashboards, "dashboard");
    return readers.length
      ? [Format.count(readers.length, "reader"), counted || (kinds && `Including ${kinds}`)]
      : [Parts.muted("No known reader"), counted];
  }

  function cards(page, figures, paths, violations) {
    const [changed, collected] = [
      Past.changedAt(page, figures),
      figures.seen ?? Data.summary.collected[figures.recipe],
    ];
    const [rows, bytes] = size(figures);
    const columns = page.columns.length > 0 && Format.count(page.columns.length, "column");
    return h(
      "dl",
      { class: "cards" },
      card(
        page.owners?.length > 1 ? "Owners" : "Owner",
        page.owners
          ? page.owners.map(People.contact)
          : Parts.muted(page.unknown?.includes("owners") ? "Not known" : "No owner"),
      ),
      isTable(page) &&
        (rows
          ? card("Size", rows, Dom.listed([bytes, columns].filter(Boolean), " · "))
          : card("Size", columns || Parts.muted("Not known"), "Rows are not counted")),
      changed
        ? card("Last changed", Parts.time(changed), ["Collected ", Parts.time(collected)])
        : card("Collected", Parts.time(collected), isTable(page) && "Last change unknown"),
      figures.last_run && card("Last run", Format.capital(figures.last_run)),
      (isTable(page) || page.tests || violations.length > 0) &&
        card("Checks", ...Checks.summary(page, figures, violations)),
      (isTable(page) || page.role === "semantic_model") && card("Use", ...use(figures, paths)),
    );
  }

  async function charts(page) {
    const reads = ([stored, columns]) => {
      const table = Data.asset(stored);
      const links = columns?.map((name) =>
        h("a", { class: "name", href: Dom.assetHref(table, name) }, Dom.breakable(name)),
      );
      return h(
        "div",
        { class: "detail" },
        Parts.link(table),
        links?.length > 0 && !Parts.isFormula(table) && [Parts.muted(": "), Dom.listed(links)],
        !columns && Parts.muted(" (columns not known)"),
      );
    };
    const cells = (it) => [
      h(
        "div",
        { class: "named" },
        Icons.icon("chart", "as-chart"),
        h("div", {}, it.urn ? h("a", { href: Dom.assetHref(it) }, it.name) : it.name, Prose.rich(it.description)),
      ),
      it.reads?.map(reads) ?? Parts.muted("Not known"),
      it.url && Prose.outside(it.url, "Open ", Icons.icon("out")),
    ];
    const textOf = (it) => JSON.stringify([it.name, it.reads?.map(([table, columns]) => [table[1], columns])]);
    return (
      page.charts &&
      Parts.section(
        "charts",
        "Charts",
        page.charts.length,
        await Lists.filtered("charts", "Filter charts", page.charts, textOf, (some) =>
          Lists.table("charts", ["Chart", "Tables and columns", "Link"], some, cells),
        ),
      )
    );
  }

  async function plainList(page, name, headers) {
    const cells = (item) => Object.keys(headers).map((key) => String(item[key] ?? ""));
    return (
      page[name]?.length > 0 &&
      Parts.section(
        name,
        Format.capital(name),
        page[name].length,
        await Lists.filtered(
          name,
          `Filter ${name}`,
          page[name],
          (it) => cells(it).join(" "),
          (some) => Lists.table(name, Object.values(headers), some, cells),
        ),
      )
    );
  }

  function sql(page) {
    return (
      page.sql?.length > 0 &&
      Parts.section(
        "sql",
        page.role === "semantic_model" ? "Definition" : "SQL",
        0,
        page.sql.map(([source, type, text]) =>
          h(
            "div",
            { class: "code" },
            h(
              "div",
              { class: "caption" },
              source === page.source && page.role === "dataset"
                ? `In ${Format.source(source)}`
                : Format.kind({ source, kind: type }),
              Parts.copyButton("Copy", text),
            ),
            Prose.sql(text),
          ),
        ),
      )
    );
  }

  function details(page) {
    const records = page.records ?? [[page.urn]];
    return Parts.section(
      "details",
      "Details",
      0,
      Parts.facts([
        "readers" in page &&
          isTable(page) && ["Can be read by", page.readers ? page.readers.join(", ") || "No login" : "Not known"],
        page.dashboards && ["Shown on", Dom.listed(page.dashboards.map((it) => Parts.link(Data.asset(it))))],
        ...Object.entries(page.facts ?? {}).map(([name, value]) => [
          FACTS[name] ?? Format.capital(Format.type(name)),
          String(value),
        ]),
        ...Object.entries(page.labels ?? {}).map(([name, value]) => [name, String(value)]),
        [records.length > 1 ? "URNs" : "URN", records.map(([urn]) => h("div", {}, h("code", {}, urn)))],
      ]),
    );
  }

  function contents(sections, given) {
    const links = sections.map((section) =>
      h(
        "a",
        {
          href: Dom.href("entity", { ...given, section: section.id }),
          onclick: (event) => {
            if (event.ctrlKey || event.metaKey) return;
            event.preventDefault();
            history.replaceState(history.state, "", event.currentTarget.href);
            App.showSection(section.id);
          },
        },
        section.getAttribute("aria-label"),
        section.dataset.count && h("span", { class: "count" }, Format.number(section.dataset.count)),
      ),
    );
    const nav = h("nav", { class: "contents", "aria-label": "Sections" }, links);
    function markCurrent() {
      if (!nav.isConnected) return removeEventListener("scroll", markCurrent);
      const top = (it) => it.getBoundingClientRect().top;
      const passed = sections.findLastIndex((it) => top(it) < 180);
      // The last sections may be too short to reach the top.
      const chosen = sections.findIndex((it) => it === document.activeElement && top(it) < innerHeight);
      const isAtTheEnd = scrollY + innerHeight >= document.documentElement.scrollHeight - 2;
      const at = Math.max(0, passed, isAtTheEnd ? chosen : 0);
      return links.forEach((link, own) => link.setAttribute("aria-current", own === at));
    }
    Dom.whenShown(() => {
      addEventListener("scroll", markCurrent, { passive: true });
      for (const section of sections) section.addEventListener("focus", markCurrent);
      markCurrent();
    });
    return nav;
  }

  // A model or a source, where the system of its table was collected and has no such table.
  function withoutItsTable(page) {
    const table = Data.assetAt(page.urn);
    const isCollected = Data.summary.sources.some((it) => it.source === table.source && it.scope === table.scope);
    return (
      isCollected &&
      page.records?.every(([urn]) => urn !== page.urn) &&
      Parts.note(
        "warn",
        h("strong", {}, `Its table ${Format.fullName(table)} was not found in ${Format.source(table.source)}.`),
        " It may have been dropped or renamed, or left out of the recipe.",
      )
    );
  }

  async function notInTheCatalog(urn) {
    const past = await Data.lookup("history", urn);
    return [
      h("h1", {}, past ? Data.assetAt(urn).name : "Not found"),
      h(
        "p",
        { class: "lead" },
        h("code", {}, urn),
        past ? " is no longer in the catalog. " : " is not in this catalog. ",
        h("a", { href: Dom.href("search", { q: Data.assetAt(urn).name }) }, "Search for its name"),
      ),
      past && (await Past.section(urn, {})),
    ];
  }

  async function view(given) {
    const [page] = await Promise.all([Data.page(given.urn ?? ""), People.load()]);
    if (!page) return notInTheCatalog(given.urn ?? "");
    if (page.person && People.has(page.person)) return People.view({ id: page.person });
    const chart = given.column && page.charts?.find((it) => it.urn && it.name === given.column);
    if (chart) return view({ urn: chart.urn });
    const [figures, paths, found] = await Promise.all([
      Data.figures(page.urn),
      Data.paths(page.urn),
      Data.lookup("violations", page.urn),
      Columns.withInherited(page),
    ]);
    if (given.column) return Column.view(page, given.column, figures, paths);
    // Whoever owns a dashboard is the one to ask about its charts.
    if (page.dashboards) page.owners ??= (await Data.page(page.dashboards[0][0]))?.owners;
    const [violations, isMissing, isFormula] = [found ?? [], page.kind === "missing", Parts.isFormula(page)];
    const sections = (
      await Promise.all([
        isFormula ? sql(page) : page.columns.length > 0 && Columns.section(page, figures),
        charts(page),
        plainList(page, "endpoints", { method: "Method", path: "Path", summary: "Summary" }),
        plainList(page, "tasks", { id: "Task", operator: "Operator", downstream: "Followed by" }),
        (paths || !["other", "document", "person", "team"].includes(page.role)) && Lineage.section(page, paths),
        Checks.section(page, figures, violations),
        Columns.keySection(page),
        !isMissing && Past.section(page.urn, figures),
        !isFormula && sql(page),
        details(page),
      ])
    ).filter(Boolean);
    const kinds = [page, ...(page.records?.slice(1).map(([, source, kind]) => ({ source, kind })) ?? [])];
    return [
      h(
        "button",
        { type: "button", class: "skip", onclick: () => App.showSection(sections[0].id) },
        `Skip to the ${isFormula && page.sql?.length ? "definition" : sections[0].id}`,
      ),
      Parts.trail(trailOf(page)),
      h(
        "div",
        { class: "title" },
        h("span", { class: "emblem" }, Icons.of(page)),
        h("h1", {}, Dom.breakable(page.label ?? page.name)),
        Parts.chips(
          [...new Set(kinds.map(Format.kind))].map((it) => h("span", { class: "kind" }, it)),
          Parts.tags(page),
        ),
        h(
          "div",
          { class: "actions" },
          isTable(page) && Parts.copyButton("Copy name", Format.fullName(page)),
          page.url &&
            h(
              "a",
              { class: "button primary", href: page.url, target: "_blank", rel: "noopener noreferrer" },
              page.source === "dbt" ? "Open" : `Open in ${Format.source(page.source)}`,
              Icons.icon("out"),
            ),
        ),
      ),
      isMissing
        ? Parts.note("warn", "Lineage leads here, but no recipe has collected it. So nothing else is known of it.")
        : [
            Parts.description(page.description),
            withoutItsTable(page),
            Checks.notes(page, figures, violations),
            cards(page, figures, paths, violations),
          ],
      contents(sections, given),
      sections,
    ];
  }

  return { view, isTable, placeOf, trailOf };
})();
