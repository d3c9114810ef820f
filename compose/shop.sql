CREATE TABLE customers (id bigint PRIMARY KEY, email text NOT NULL UNIQUE, country char(2));
CREATE TABLE orders (
  id          bigint PRIMARY KEY,
  customer_id bigint NOT NULL REFERENCES customers (id),
  net         numeric(12, 2) NOT NULL,
  placed_at   timestamptz NOT NULL DEFAULT now()
);
CREATE VIEW revenue_by_country AS
  SELECT c.country, sum(o.net) AS revenue FROM orders o JOIN customers c ON c.id = o.customer_id GROUP BY 1;
COMMENT ON TABLE orders IS 'One row for each order placed';
