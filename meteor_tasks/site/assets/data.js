// Loads the site's data on demand. Each file is a script, since a page that is opened from disk may fetch nothing else.
/* exported Data */
"use strict";

const Data = (() => {
  const version = document.currentScript.dataset.summary;
  // A group of assets is the key and the number of its first, and the names of its two files.
  const [NUMBER, PAGES, PATHS] = [1, 2, 3];
  const texts = new Map();

  class Gone extends Error {}

  function once(make) {
    const made = new Map();
    return (name) => {
      if (!made.has(name)) {
        made.set(name, make(name));
        made.get(name).catch(() => made.delete(name));
      }
      return made.get(name);
    };
  }

  const text = once(
    (name) =>
      new Promise((resolve, reject) => {
        const script = document.createElement("script");
        script.src = `data/${name}.js`;
        script.onload = script.onerror = () => {
          script.remove();
          // Some hosts answer with a page of their own for a file that they lack.
          if (texts.has(script)) resolve(texts.get(script));
          else
            reject(new Gone("A part of the catalog could not be loaded. Check the connection, and reload the page."));
          texts.delete(script);
        };
        document.head.append(script);
      }),
  );
  const parsed = once(async (name) => JSON.parse(await text(name)));
  // What is small stands in the summary itself, in place of its file's name.
  const json = async (name) => (typeof name === "string" ? parsed(name) : name);
  const lines = once(async (name) => (await text(name)).split("\n"));
  const keyIn = (line) => JSON.parse(line.slice(0, line.indexOf("\t")));
  const valueIn = (line) => JSON.parse(line.slice(line.indexOf("\t") + 1));

  // Python sorts by code point, and JavaScript's `<` does not.
  function isAfter(one, other) {
    let at = 0;
    while (at < one.length && one[at] === other[at]) at++;
    return (one.codePointAt(at) ?? -1) > (other.codePointAt(at) ?? -1);
  }

  // The place of the first of the sorted rows that is past what is wanted, or else their count.
  function firstThat(rows, isPast) {
    let low = 0;
    for (let high = rows.length; low < high;) {
      const middle = (low + high) >> 1;
      if (isPast(rows[middle])) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  // A table's rows have the first key of each file, and in `column` its name. Null if the key is not there.
  async function lookup(table, key, column = 1) {
    const rows = await json(Data.summary[table]);
    const file = rows[firstThat(rows, (row) => isAfter(row[0], key)) - 1]?.[column];
    const its = file ? await lines(file) : [];
    const line = its[firstThat(its, (it) => !isAfter(key, keyIn(it)))];
    return line && keyIn(line) === key ? valueIn(line) : null;
  }

  function asset([urn, name, source, kind, place, role, scope, dashboard]) {
    return kind === "missing"
      ? assetAt(urn, kind)
      : { urn, name, source, kind, place, role, scope, dashboard: dashboard && asset(dashboard) };
  }

  // As much as a table's URN tells of it.
  function assetAt(urn, kind = "table") {
    const [, source = "", scope = "", path = urn] = /^urn:([^:]*):([^:]*):(?:[^:]*:)?(.+)$/s.exec(urn) ?? [];
    const dot = path.includes("/") ? -1 : path.lastIndexOf(".");
    return {
      urn,
      name: path.slice(dot + 1),
      source,
      kind,
      place: path.slice(0, Math.max(0, dot)),
      role: "dataset",
      scope,
    };
  }

  function opened(stored) {
    const columns = stored?.columns?.map(([name, type, nullable, description, more]) => ({
      name,
      type,
      nullable,
      description,
      ...more,
    }));
    return stored && { ...stored, ...asset(stored.is), columns: columns ?? [] };
  }

  // By any of its URNs. Null if there is no such asset.
  async function page(urn) {
    const found = await lookup("groups", urn, PAGES);
    const key = !found && (await lookup("aliases", urn));
    return opened(key ? await lookup("groups", key, PAGES) : found);
  }

  // Assets are numbered in the order of their URNs.
  async function pageAt(number) {
    const rows = await json(Data.summary.groups);
    const row = rows[firstThat(rows, (it) => it[NUMBER] > number) - 1];
    return opened(valueIn((await lines(row[PAGES]))[number - row[NUMBER]]));
  }

  // Its neighbours and the steps of its columns, as paths.py writes them. Null if it has no lineage.
  const paths = once(async (key) => {
    const found = await lookup("groups", key, PATHS);
    return (
      found && { up: [], down: [], sources: [], hits: [], failures: [], ...found, assets: found.assets.map(asset) }
    );
  });

  async function start() {
    Data.summary = await json(version);
  }

  return {
    Gone,
    version,
    once,
    lines,
    json,
    isAfter,
    firstThat,
    lookup,
    asset,
    assetAt,
    page,
    pageAt,
    paths,
    start,
    figures: async (key) => (await lookup("figures", key)) ?? {},
    receive: (parts) => texts.set(document.currentScript, parts.raw[0]),
  };
})();
