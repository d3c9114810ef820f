// Shows descriptions and SQL. A description comes as the tree that markdown.py made of it.
/* global Dom */
/* exported Prose */
"use strict";

const Prose = (() => {
  const { h } = Dom;
  const TAGS = new Set("p em strong s code pre ul ol li blockquote br hr table thead tbody tr th td".split(" "));
  const ADDRESS = /(https?:\/\/[^\s/@\\<>]+(?:\/[^\s<>]*)?(?<![.,;:!?)'"])(?=[.,;:!?)'"]*(?:\s|$)))/;
  const KEYWORDS = `select from where join left right inner outer full cross lateral on using group order by having limit with recursive as
    union all except intersect case when then else end and or not in is null like between exists distinct over partition qualify insert
    into update set delete merge values create replace view table function returns begin declare cast asc desc true false`;
  const SQL = new RegExp(
    [
      String.raw`(--.*|/\*[^]*?(?:\*/|$(?![^]))|\{#[^]*?(?:#\}|$(?![^])))`,
      String.raw`(\{[{%][^]*?(?:[}%]\}|$(?![^])))`,
      String.raw`('[^']*'|\b\d+(?:\.\d+)?\b)`,
      String.raw`\b(${KEYWORDS.split(/\s+/).join("|")})\b`,
      `"[^"]*"`,
    ].join("|"),
    "gim",
  );

  const outside = (url, ...content) => h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, content);
  const linked = (text) => text.split(ADDRESS).map((part, at) => (at % 2 ? outside(part, part) : part));

  function built(node, isLiteral) {
    if (typeof node === "string") return isLiteral ? node : linked(node);
    const [tag, detail, ...content] = node;
    const children = content.map((it) => built(it, isLiteral || ["a", "code", "pre"].includes(tag)));
    if (tag === "a") return detail ? outside(detail, children) : children;
    // The page's own headings keep their order.
    if (/^h\d$/.test(tag)) return h("p", { class: "heading" }, children);
    if (!TAGS.has(tag)) return children;
    const element = h(tag, { start: detail }, children);
    return tag === "table" ? h("div", { class: "scroll" }, element) : element;
  }

  const rich = (text) =>
    text &&
    h(
      "div",
      { class: "prose" },
      [text].flat().map((node) => built(node, false)),
    );

  function plain(text = "") {
    const flat = (node) =>
      typeof node === "string"
        ? node
        : (node[0] === "li" ? "• " : "") +
          node.slice(2).map(flat).join("") +
          (/^(em|strong|s|a|code)$/.test(node[0]) ? "" : " ");
    return [text].flat().map(flat).join("").trim();
  }

  function sql(text) {
    const parts = [];
    let end = 0;
    for (const found of text.matchAll(SQL)) {
      const kind = ["comment", "template", "value", "keyword"].find((_, at) => found[at + 1]);
      parts.push(text.slice(end, found.index), kind ? h("span", { class: kind }, found[0]) : found[0]);
      end = found.index + found[0].length;
    }
    return h("pre", { class: "sql", tabindex: 0 }, parts, text.slice(end));
  }

  return { rich, plain, sql, outside };
})();
