// Finds and ranks assets as catalog/search/finder.py does.
// An asset is its number, and a set of them has a byte for each.
/* global Data, Matching, People, Place, Prose, Words */
/* exported Search */
"use strict";

const Search = (() => {
  const [LENT, LAST] = [9, 13];
  const same = (value, wanted) => value === wanted;
  const FILTERS = {
    type: (value, wanted) => value === wanted.toLowerCase().replaceAll(" ", "_"),
    source: (value, wanted) => value === wanted.toLowerCase(),
    tag: (value, wanted) => `${value.toLowerCase()}.`.startsWith(`${wanted.toLowerCase()}.`),
    owner: (value, wanted) => People.inFull(value).toLowerCase().includes(wanted.toLowerCase()),
    unused: same,
    problem: same,
    term: same,
    role: same,
  };

  // Each of a filter's values, with the number of its assets.
  const values = async (facet) =>
    Data.summary.facets[facet]?.size ? Data.json(Data.summary.facets[facet].values) : [];

  function setOf(lists) {
    const set = new Uint8Array(Data.summary.pages);
    for (const ranges of lists) for (let at = 0; at < ranges.length; at += 2) set.fill(1, ranges[at], ranges[at + 1]);
    return set;
  }

  async function chosen(rows, file, fits) {
    const places = rows.flatMap(([value], at) => (fits(value) ? [at] : []));
    const lists = places.length ? await Data.json(file) : [];
    return places.map((at) => lists[at]);
  }

  const having = async (facet, fits) => chosen(await values(facet), Data.summary.facets[facet]?.assets, fits);
  const within = async (fits) => chosen(await Data.json(Data.summary.places), Data.summary.inPlaces, fits);

  // The assets that inherit a tag. Any other need not be looked up.
  const heirs = Data.once(async () => setOf(await having("inherited", () => true)));

  function numbersOf(lists) {
    const [set, numbers] = [lists.length ? setOf(lists) : [], []];
    for (let number = set.indexOf(1); number >= 0; number = set.indexOf(1, number + 1)) numbers.push(number);
    return numbers;
  }

  function tierOf(joined, every, any) {
    const M = Matching;
    if (joined & M.WHOLE_NAME) return 0;
    if (joined & M.NAME_START) return 1;
    if (joined & M.NAME) return 2;
    if (every & M.NAME) return 3;
    if (joined & M.WHOLE_COLUMN) return 4;
    if ((every | joined) & M.IN_NAME) return 5;
    if (joined & M.IN_COLUMN) return 6;
    if (every & M.IN_COLUMN) return 7;
    if (every & M.TAG) return 8;
    if (every & M.PLACE) return 10;
    if (every & M.DESCRIPTION) return 11;
    return any & M.IN_NAME ? 12 : LAST;
  }

  // The assets that have a term from other records: in an owner's name, or in an inherited tag.
  async function lent(term) {
    const lists = [
      having("owner", (id) => Words.fits(term, People.inFull(id))),
      having("inherited", (tag) => Words.fits(term, tag)),
    ];
    return numbersOf((await Promise.all(lists)).flat());
  }

  // Its runs of records, and their ways for each term and then for all the terms as one.
  async function inASegment([head, runs], terms) {
    const asked = terms.length > 1 ? [...terms, terms.join("")] : terms;
    const size = runs.at(-1)?.[1] ?? 0;
    return [runs, await Promise.all(asked.map((term) => Matching.ways(head, size, term)))];
  }

  // `counts` has how many of the terms, from the first on, each asset is known to have.
  function countTerm(counts, term, start, stop, shift, ways) {
    for (let record = start; record < stop; record++)
      if (ways[record] && counts[record + shift] === term) counts[record + shift]++;
  }

  function grade(found, counts, total, start, stop, shift, ways) {
    const joined = ways.at(-1);
    for (let record = start; record < stop; record++) {
      if (!joined[record] && counts[record + shift] !== total) continue;
      let every = -1;
      let any = 0;
      for (let term = 0; term < total; term++) {
        every &= ways[term][record];
        any |= ways[term][record];
      }
      const tier = tierOf(joined[record], every, any);
      if (tier < found[record + shift]) found[record + shift] = tier;
    }
  }

  // For each asset, how well it matches: a lower tier is better, and one above the last is no match. The loops over
  // all records are small functions of their own, which a browser compiles soonest.
  async function tiers(terms, stored) {
    const [borrowers, segments] = await Promise.all([
      Promise.all(terms.map(lent)),
      Promise.all(stored.map((it) => inASegment(it, terms))),
    ]);
    const found = new Uint8Array(Data.summary.pages).fill(LAST + 1);
    const [counts, lentCounts] = [new Uint16Array(found.length), new Uint16Array(found.length)];
    const eachRun = (visit) => segments.forEach(([runs, ways]) => runs.forEach((run) => visit(run, ways)));
    borrowers.forEach((its, term) => {
      for (const asset of its) {
        if (counts[asset] === term) counts[asset]++;
        if (++lentCounts[asset] === terms.length) found[asset] = LENT;
      }
      if (terms.length > 1) eachRun((run, ways) => countTerm(counts, term, run[0], run[1], run[2], ways[term]));
    });
    eachRun((run, ways) => grade(found, counts, terms.length, run[0], run[1], run[2], ways));
    return found;
  }

  function leaveOut(tier, set, value) {
    for (let asset = 0; asset < set.length; asset++) if (set[asset] === value) tier[asset] = LAST + 1;
  }

  function ranked(tier, mostRead) {
    const lists = Array.from({ length: LAST + 2 }, () => []);
    for (const asset of mostRead) {
      lists[tier[asset]].push(asset);
      tier[asset] = LAST + 1;
    }
    for (let asset = 0; asset < tier.length; asset++) if (tier[asset] <= LAST) lists[tier[asset]].push(asset);
    return [].concat(...lists.slice(0, -1));
  }

  // `given` has the text as `q`, a place as `in`, and any of the filters. The best come first.
  async function find(given) {
    const [{ segments, mostRead, missing }] = await Promise.all([Data.json(Data.summary.search), People.load()]);
    const terms = Words.terms(given.q ?? "");
    if (given.q?.trim() && !terms.length) return [];
    const lists = Object.entries(FILTERS)
      .filter(([name]) => given[name])
      .map(([name, fits]) => having(name, (value) => fits(value, given[name])));
    if (given.in) lists.push(within((place) => Place.named(given).every((name, at) => place[at] === name)));
    const [tier, ...filters] = await Promise.all([
      terms.length ? tiers(terms, segments) : new Uint8Array(Data.summary.pages),
      ...lists,
    ]);
    if (missing.length) leaveOut(tier, setOf([missing]), 1);
    for (const its of filters) leaveOut(tier, setOf(its), 0);
    return ranked(tier, mostRead);
  }

  // The columns that explain why a page was found.
  function columnsFound(columns, given) {
    const terms = Words.terms(given.q ?? "");
    const tagsOf = (column) => [...(column.tags ?? []), ...column.inherited.map((it) => it.tag)];
    const has = (column, term) =>
      Words.fits(term, column.name, true) ||
      [Prose.plain(column.description), ...tagsOf(column), ...(column.terms ?? [])].some(
        (text) => text && Words.fits(term, text),
      );
    const fitting = terms.length
      ? columns.filter((it) => has(it, terms.join("")) || (terms.length > 1 && terms.every((term) => has(it, term))))
      : [];
    const tagged = columns.filter(
      (it) => (given.tag && tagsOf(it).some((tag) => FILTERS.tag(tag, given.tag))) || it.terms?.includes(given.term),
    );
    return [tagged.filter((it) => fitting.includes(it)), tagged, fitting].find((it) => it.length) ?? [];
  }

  // What every search needs, so that the first one need not wait for it.
  function prepare() {
    return Promise.all([People.load(), Data.json(Data.summary.search), Data.json(Data.summary.groups), heirs()]);
  }

  return { FILTERS, find, values, having, within, heirs, numbersOf, columnsFound, prepare };
})();
