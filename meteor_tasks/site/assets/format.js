// Numbers, times and kinds of asset, in words.
/* exported Format */
"use strict";

const Format = (() => {
  const SOURCES = {
    postgres: "PostgreSQL",
    mysql: "MySQL",
    mariadb: "MariaDB",
    mssql: "SQL Server",
    duckdb: "DuckDB",
    bigquery: "BigQuery",
    dbt: "dbt",
    clickhouse: "ClickHouse",
    mongodb: "MongoDB",
    couchdb: "CouchDB",
    sqlite: "SQLite",
    openapi: "OpenAPI",
    github: "GitHub",
    csv: "CSV",
    gcs: "GCS",
    s3: "S3",
    pagerduty: "PagerDuty",
    api: "API",
    powerbi: "Power BI",
    kafka_connect: "Kafka Connect",
    openlineage: "OpenLineage",
    gsuite: "Google Workspace",
    sql: "SQL",
    http: "HTTP",
    starrocks: "StarRocks",
    cockroachdb: "CockroachDB",
  };
  const UNITS = [
    ["year", 365 * 864e5],
    ["month", 30 * 864e5],
    ["day", 864e5],
    ["hour", 36e5],
    ["minute", 6e4],
  ];

  const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
  // Intl takes longer to start than a search may, so the common cases do without it.
  const number = (value) => String(value).replace(/\B(?=(\d{3})+$)/g, ",");
  const count = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;

  function scaled(value, units) {
    const power = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(1, value * 1.0005)) / 3));
    return `${Number((value / 1000 ** power).toPrecision(3))}${units[power]}`;
  }

  // By the reader's clock, so that a site that is no longer refreshed says so.
  function ago(time) {
    const age = Date.now() - time;
    const unit = UNITS.find(([name, length]) => age >= length * (name === "minute" || name === "hour" ? 1 : 2));
    return unit ? `${count(Math.floor(age / unit[1]), unit[0])} ago` : "just now";
  }

  const source = (name) => (Object.hasOwn(SOURCES, name) ? SOURCES[name] : capital(name.replaceAll("_", " ")));
  const type = (name) => (name === "api" ? "API" : name.replaceAll("_", " "));

  return {
    capital,
    number,
    count,
    ago,
    source,
    type,
    short: (value) => (value < 10_000 ? number(value) : scaled(value, ["", "K", "M", "B", "T"])),
    bytes: (value) => scaled(value, [" B", " kB", " MB", " GB", " TB", " PB"]),
    percent: (share) =>
      share > 0 && share < 0.005 ? "<1%" : share < 1 && share >= 0.995 ? ">99%" : `${Math.round(share * 100)}%`,
    day: (time) => new Date(time).toLocaleDateString("en", { dateStyle: "medium" }),
    moment: (time) => new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" }),
    kind: (asset) =>
      asset.kind === "missing" ? "Not collected" : `${source(asset.source)} ${type(asset.kind)}`.trim(),
    fullName: (asset) => [asset.place, asset.name].filter(Boolean).join("."),
  };
})();
