// Shows the page that the address names, and handles the search box, the theme and the keys.
/* global Asset, Changes, Data, Dom, Glossary, Home, Icons, People, Place, Results, Search, Sidebar, Visit */
/* exported App */
"use strict";

const App = (() => {
  const { h } = Dom;
  const [main, sidebar, query, menu, theme] = ["main", "#places", "#query", "#menu", "#theme"].map((it) =>
    document.querySelector(it),
  );
  const VIEWS = new Map(
    Object.entries({
      "": Home.view,
      entity: Asset.view,
      search: Results.view,
      place: Place.view,
      changes: Changes.view,
      owners: People.everyone,
      owner: People.view,
      glossary: Glossary.view,
    }),
  );
  const DIM_AFTER = 300;
  const started = Data.start();
  let latest = Promise.resolve();
  let turn = 0;
  // The memory of the page that is on the screen, until the reader leaves it.
  let onScreen = null;

  function route() {
    const [, name, parameters] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
    return { name, given: Object.fromEntries(new URLSearchParams(parameters)) };
  }

  function showSection(id) {
    const section = main.querySelector(`#${CSS.escape(id)}`);
    section?.scrollIntoView();
    section?.focus({ preventScroll: true });
  }

  // A file is gone if the site was refreshed since this page was opened. The newer site has the same addresses.
  function recover(error) {
    if (error instanceof Data.Gone && navigator.onLine && history.state?.reloadedFor !== Data.version) {
      history.replaceState({ ...history.state, reloadedFor: Data.version }, "");
      location.reload();
    } else {
      Dom.fill(
        main,
        h("h1", {}, "This page could not be shown"),
        h("p", { class: "lead", role: "alert" }, error.message),
      );
      if (!(error instanceof Data.Gone)) reportError(error);
    }
  }

  function leave() {
    if (onScreen)
      Object.assign(onScreen, {
        scroll: scrollY,
        link: main.contains(document.activeElement) && document.activeElement.getAttribute("href"),
      });
    onScreen = null;
  }

  async function show(own) {
    const { name, given } = route();
    const [memory, focused] = [Visit.memory(), main.contains(document.activeElement) && document.activeElement.id];
    await started;
    const content = await (VIEWS.get(name) ?? Home.view)(given);
    const page = name === "entity" && (await Data.page(given.urn ?? ""));
    const links = await Sidebar.content(name, name === "place" ? Place.named(given) : page ? Asset.placeOf(page) : []);
    if (own !== turn) return;
    // A column's path gets the whole width.
    document.body.classList.toggle("wide", Boolean(page && given.column));
    Dom.fill(main, content);
    Dom.fill(sidebar, links);
    Dom.shown();
    document.title = [...new Set([main.querySelector("h1").textContent, "Data catalog"])].join(" · ");
    if (document.activeElement !== query) {
      query.value = name === "search" ? (given.q ?? "") : "";
      const again = memory.link ? `a[href="${CSS.escape(memory.link)}"]` : focused && `select#${CSS.escape(focused)}`;
      if (turn > 1) ((again && main.querySelector(again)) || main).focus({ preventScroll: true });
    }
    scrollTo(0, memory.scroll ?? 0);
    if (given.section && memory.scroll === undefined) showSection(given.section);
    onScreen = memory;
  }

  function navigate() {
    leave();
    Visit.begin();
    openMenu(false);
    const own = ++turn;
    main.setAttribute("aria-busy", true);
    // A CSS transition with a delay would make the browser draw the whole page again at once.
    const slow = setTimeout(() => main.classList.add("slow"), DIM_AFTER);
    latest = show(own)
      .catch((error) => own === turn && recover(error))
      .then(() => {
        clearTimeout(slow);
        if (own !== turn) return;
        main.removeAttribute("aria-busy");
        main.classList.remove("slow");
      });
  }

  function openMenu(isOpen) {
    menu.setAttribute("aria-expanded", isOpen);
    document.body.classList.toggle("browsing", isOpen);
    if (isOpen) sidebar.querySelector("a").focus();
  }

  // All that is typed makes one entry in the browser's history.
  function search() {
    const { name, given } = route();
    const target = Dom.href("search", { ...(name === "search" ? given : {}), q: query.value });
    history[name === "search" ? "replaceState" : "pushState"](Visit.fresh(), "", target);
    navigate();
  }

  async function onSearchKey(event) {
    if (event.isComposing || !["Enter", "ArrowDown"].includes(event.key)) return;
    event.preventDefault();
    if (route().name !== "search") search();
    // The results on the screen may still be those of a shorter text.
    const own = turn;
    await latest;
    const first = own === turn && main.querySelector("a.result");
    if (first) first.focus();
    if (first && event.key === "Enter") first.click();
  }

  function onKey(event) {
    const results = [...main.querySelectorAll("a.result")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "/" && !event.target.matches("input, select") && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      query.focus();
      query.select();
    } else if (step && results.includes(event.target)) {
      event.preventDefault();
      (
        results[results.indexOf(event.target) + step] ?? (step < 0 ? query : main.querySelector(".more:not([hidden])"))
      )?.focus();
    } else if (event.key === "Escape" && document.body.classList.contains("browsing")) {
      openMenu(false);
      menu.focus();
    }
  }

  function switchTheme() {
    const root = document.documentElement;
    const isDark = root.dataset.theme
      ? root.dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    Visit.stored("localStorage", "theme", (root.dataset.theme = isDark ? "light" : "dark"));
  }

  document.documentElement.dataset.theme = Visit.stored("localStorage", "theme") ?? "";
  for (const [selector, icon] of [
    ["#menu", "menu"],
    ["#home", "logo"],
    ["#find", "search"],
    ["#theme", "theme"],
  ])
    document.querySelector(selector).prepend(Icons.icon(icon));
  document.querySelector("#skip").onclick = () => main.focus();
  menu.onclick = () => openMenu(!document.body.classList.contains("browsing"));
  theme.onclick = switchTheme;
  query.addEventListener("input", search);
  query.addEventListener("keydown", onSearchKey);
  addEventListener("keydown", onKey);
  addEventListener("hashchange", () => {
    query.blur();
    navigate();
  });
  addEventListener("pagehide", () => {
    const memory = onScreen;
    leave();
    onScreen = memory;
    Visit.save();
  });
  addEventListener(
    "unhandledrejection",
    (event) => event.reason instanceof Data.Gone && (event.preventDefault(), recover(event.reason)),
  );
  navigate();
  latest.then(() => Data.summary && Search.prepare());

  return { showSection };
})();
