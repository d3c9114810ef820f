// Finds a term in the index that index.py wrote, by the rules of catalog/search/matching.py.
/* global Data, Words */
/* exported Matching */
"use strict";

const Matching = (() => {
  // How a record has a term. The first five are for the start of a word, in the order of the fields.
  const [NAME, COLUMN, TAG, PLACE, DESCRIPTION, NAME_START, WHOLE_NAME, WHOLE_COLUMN, IN_NAME, IN_COLUMN] = Array.from(
    { length: 10 },
    (_, bit) => 1 << bit,
  );
  const [MARK_SIZE, POSITIONS] = [4, 4096];
  const LAST_LETTER = "\u{10ffff}";

  // The ways that a record gets from those that are stored, by how the term fits what is stored.
  const tabled = (rule) => new Uint16Array(256).map((_, stored) => rule(stored));
  const INSIDE_IT = tabled((it) => (it & NAME && IN_NAME) | (it & COLUMN && IN_COLUMN));
  const AS_A_WORD = tabled((it) => it | INSIDE_IT[it]);
  const AS_ITS_START = tabled((it) => AS_A_WORD[it] & ~(WHOLE_NAME | WHOLE_COLUMN));
  const AS_THE_FIRST_WORDS = tabled((it) => AS_A_WORD[it] | (it & NAME && NAME_START));
  const AS_ALL_THE_TEXT = tabled(
    (it) => AS_THE_FIRST_WORDS[it] | (it & NAME && WHOLE_NAME) | (it & COLUMN && WHOLE_COLUMN),
  );

  // The keys and the values of a table's lines, from the key `first` to the key `last`.
  async function between(table, first, last) {
    const within = (rows, lowest, highest) =>
      rows.slice(
        Data.firstThat(rows, (it) => !Data.isAfter(first, highest(it))),
        Data.firstThat(rows, (it) => Data.isAfter(lowest(it), last)),
      );
    const keyOf = (line) => line.slice(0, line.indexOf("\t"));
    const files = within(
      table,
      ([lowest]) => lowest,
      ([, highest]) => highest,
    );
    const each = await Promise.all(files.map(([, , name]) => Data.lines(name)));
    return each.flatMap((lines) => within(lines, keyOf, keyOf).map((line) => line.split("\t")));
  }

  // Of words with a space on each side, those that have the term after their start, and not at it.
  function wordsAround(words, term) {
    const found = [];
    for (let at = words.indexOf(term), stop; at >= 0; at = words.indexOf(term, stop)) {
      stop = words.indexOf(" ", at);
      if (words[at - 1] !== " ") found.push(words.slice(words.lastIndexOf(" ", at) + 1, stop));
    }
    return found;
  }

  // What `atob` gives has a character for each byte.
  function numberAt(bytes, start, size) {
    let value = 0;
    for (let at = start + size - 1; at >= start; at--) value = value * 256 + bytes.charCodeAt(at);
    return value;
  }

  // `given` has, for each byte of ways, the ways that it gives.
  function addMarks(found, bytes, start, stop, given) {
    for (let at = start; at < stop; at += MARK_SIZE) {
      const record = bytes.charCodeAt(at) | (bytes.charCodeAt(at + 1) << 8) | (bytes.charCodeAt(at + 2) << 16);
      found[record] |= given[bytes.charCodeAt(at + 3)];
    }
  }

  function addWord(found, value, given) {
    const bytes = atob(value[0] === "~" ? value.slice(1) : value);
    if (value[0] !== "~") addMarks(found, bytes, 0, bytes.length, given);
    else for (let record = 0; record < found.length; record++) found[record] |= given[bytes.charCodeAt(record)];
  }

  // A phrase so far has each place where its last word stands, with whether the phrase began its text. It is null
  // while it has one word. `visit` is called for each of a pair's texts that goes on with it.
  function eachSequel(phrase, bytes, visit) {
    for (let at = 0, stop; at < bytes.length; at = stop) {
      const [position, text] = [numberAt(bytes, at, 2), numberAt(bytes, at + 4, 4) * POSITIONS];
      const isFirst = phrase ? phrase.get(text + position) : position === 0;
      const isLast = (position + 2) % POSITIONS === numberAt(bytes, at + 2, 2);
      stop = at + 12 + numberAt(bytes, at + 8, 4);
      if (isFirst !== undefined) visit(text + ((position + 1) % POSITIONS), isFirst, isLast, at + 12, stop);
    }
  }

  function extended(phrase, value) {
    const longer = new Map();
    eachSequel(phrase, atob(value), (place, isFirst) => longer.set(place, isFirst));
    return longer;
  }

  // For each of the segment's first `size` records, the ways in which it has the term.
  async function ways(head, size, term) {
    const found = new Uint16Array(size);

    async function atAStart() {
      for (const [word, value] of await between(head.words, term, term + LAST_LETTER))
        addWord(found, value, word === term ? AS_A_WORD : AS_ITS_START);
    }

    async function insideNames() {
      const longer = wordsAround(head.nameWords, term);
      for (const [[, value]] of await Promise.all(longer.map((word) => between(head.words, word, word))))
        addWord(found, value, INSIDE_IT);
    }

    function finish(phrase, value, isWholeWord) {
      const bytes = atob(value);
      eachSequel(phrase, bytes, (place, isFirst, isLast, start, stop) => {
        const given = !isFirst ? AS_A_WORD : isLast && isWholeWord ? AS_ALL_THE_TEXT : AS_THE_FIRST_WORDS;
        addMarks(found, bytes, start, stop, given);
      });
    }

    // The words that follow `word`, from `first` to those that start with `last`, each with the value of that pair.
    async function after(word, first, last) {
      if (!head.firstWords.includes(` ${word} `)) return [];
      const lines = await between(head.pairs, `${word} ${first}`, `${word} ${last}${LAST_LETTER}`);
      return lines.map(([key, value]) => [key.slice(word.length + 1), value]);
    }

    async function inPieces(phrase, [word, piece, ...rest]) {
      for (const [next, value] of phrase?.size === 0 ? [] : await after(word, piece, piece)) {
        if (!rest.length) finish(phrase, value, next === piece);
        else if (next === piece) await inPieces(extended(phrase, value), [piece, ...rest]);
      }
    }

    // A term may run on into the next words. `rest` is what is left of it after `word`.
    async function runningOn(phrase, word, rest, spanned) {
      const mayEnd = Words.mayEndAPhrase(rest);
      const sequels = (await after(word, [...rest][0], rest)).map(([next, value]) => {
        if (next.startsWith(rest)) return mayEnd && finish(phrase, value, next === rest);
        const longer = rest.startsWith(next) && spanned + 1 < Words.MOST_WORDS_SPANNED && extended(phrase, value);
        return longer.size > 0 && runningOn(longer, next, rest.slice(next.length), spanned + 1);
      });
      return Promise.all(sequels);
    }

    const [pieces, letters] = [Words.words(term), [...term]];
    const cuts = letters.slice(1).map((_, at) => letters.slice(0, at + 1).join(""));
    await Promise.all([
      ...(pieces.length > 1
        ? [inPieces(null, pieces)]
        : [atAStart(), ...cuts.map((word) => runningOn(null, word, term.slice(word.length), 1))]),
      Words.mayBeInside(term) && insideNames(),
    ]);
    return found;
  }

  return { ways, NAME, TAG, PLACE, DESCRIPTION, IN_NAME, IN_COLUMN, NAME_START, WHOLE_NAME, WHOLE_COLUMN };
})();
