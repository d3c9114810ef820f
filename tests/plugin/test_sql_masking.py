"""Credentials are masked in emitted SQL, and nothing else is."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meteor_tasks.text.sql_masking import mask_sql

MASKED = {
    "dblink('host=h password=HUNTER2 user=u'::text, 'q')": "dblink('host=h password=*** user=u'::text, 'q')",
    "dblink('host=h password = HUNTER2', 'select 1')": "dblink('host=h password = ***', 'select 1')",
    "dblink('password=''a b HUNTER2'' user=u', 'q')": "dblink('password=*** user=u', 'q')",
    "dblink($$password=HUNTER2$$, 'q')": "dblink($$password=***$$, 'q')",
    "dblink('postgresql://u:HUNTER2@h/db', 'q')": "dblink('postgresql://u:***@h/db', 'q')",
    "dblink(('password='::text || 'HUNTER2'::text), 'q')": "dblink(('password='::text || '***'::text), 'q')",
    "dblink(format('password=%s', 'HUNTER2'), 'q')": "dblink(format('password=%s', '***'), 'q')",
    "OPENROWSET('MSOLEDBSQL', 'Server=s;PWD={HUN TER2}', 'q')": "OPENROWSET('MSOLEDBSQL', 'Server=s;PWD=***', 'q')",
    "OPENROWSET('SQLOLEDB', 's';'sa';'HUNTER2', 'q')": "OPENROWSET('SQLOLEDB', 's';'***';'***', 'q')",
    "OPENROWSET(BULK 'f', SECRET = N'HUNTER2')": "OPENROWSET(BULK 'f', SECRET = N'***')",
    "read_files('s3://b/k', secret_access_key => 'HUNTER2')": "read_files('s3://b/k', secret_access_key => '***')",
    'USING jdbc OPTIONS (user "u", password "HUNTER2")': 'USING jdbc OPTIONS (user "u", password "***")',
    "COPY t FROM 's3://b' CREDENTIALS 'a=b;c=HUNTER2'": "COPY t FROM 's3://b' CREDENTIALS '***'",
    "CREATE USER u IDENTIFIED BY 'HUNTER2'": "CREATE USER u IDENTIFIED BY '***'",
    "pgp_sym_decrypt(ssn, 'HUNTER2'::text) AS ssn, 'x'": "pgp_sym_decrypt(ssn, '***'::text) AS ssn, 'x'",
    "aes_decrypt(`c`, unhex(sha2('HUNTER2', 512)))": "aes_decrypt(`c`, unhex(sha2('***', 512)))",
    "mysql('h:3306', 'db', 't', 'u', 'HUNTER2')": "mysql('h:3306', 'db', 't', 'u', '***')",
    "s3('https://h/k', 'AKID', 'it''s HUNTER2')": "s3('https://h/k', 'AKID', '***')",
    "read_csv('https://a.example.com/c?sv=1&sig=HUNTER2')": "read_csv('https://a.example.com/c?sv=1&sig=***')",
    "http_get('https://HUNTER2@example.com/x')": "http_get('https://***@example.com/x')",
    "http_header('X', 'Bearer HUNTER2-HUNTER2')": "http_header('X', 'Bearer ***')",
    "json_build_object('a', 'b', 'x-api-key', 'HUNTER2')": "json_build_object('a', 'b', 'x-api-key', '***')",
    """http_post('{"password": "HUNTER2", "a": 1}')""": """http_post('{"password": ***, "a": 1}')""",
    "select 1 -- don't use password=HUNTER2\nfrom t": "select 1 -- don't use password=***\nfrom t",
    "select 'C:\\', f('pwd=HUNTER2')": "select 'C:\\', f('pwd=***')",
    "select 1 # it's\nfrom f(password => 'HUNTER2')": "select 1 # it's\nfrom f(password => '***')",
}


@pytest.mark.parametrize(("sql", "masked"), MASKED.items())
def test_a_credential_is_masked(sql, masked):
    assert mask_sql(sql) == masked


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT password, 'x' AS secret FROM users u JOIN old o ON u.password=o.password",
        'SELECT "password", "email" FROM t WHERE "A"."PASSWORD" = "B"."PASSWORD"',
        "SELECT * FROM settings WHERE key = 'color' AND token = 'ETH' AND kind IN ('password', 'email')",
        "SELECT 'https://example.com:8443/a?b=c', 'bearer bond', 'design=new' FROM t",
        "SELECT * FROM mysql('h:3306', 'db', 't', 'u', '[HIDDEN]')",
        "SELECT CASE kind WHEN 'password' THEN 'a' ELSE 'b' END",
    ],
)
def test_other_sql_stays_as_it_is(sql):
    assert mask_sql(sql) == sql


@given(st.text("ab'\\\" ;&=@/(){}-#$", max_size=8), st.sampled_from(["''", "\\'"]), st.text("a'\"\\ -#", max_size=5))
def test_any_password_is_masked_after_any_other_text(tail, quote, other):
    def literal(text):
        return "'" + (text if quote == "''" else text.replace("\\", "\\\\")).replace("'", quote) + "'"

    secret = f"ZZ{tail}QQ"
    conninfo = "host=h password='" + secret.replace("\\", "\\\\").replace("'", "\\'") + "'"
    for call in (f"f(password => {literal(secret)})", f"decrypt(c, {literal(secret)})", f"f({literal(conninfo)})"):
        masked = mask_sql(f"SELECT {literal(other)}, {call} FROM t")
        assert "ZZ" not in masked and "QQ" not in masked


@given(st.lists(st.sampled_from([*"'\"`$\\()[],;=#\n ", "--", "/*", "password", "://", "s3", "x"]), max_size=20))
def test_any_text_is_read(pieces):
    sql = "".join(pieces)
    assert "***" in (masked := mask_sql(sql)) or masked == sql


def test_the_quick_look_for_secrets_misses_no_name_of_one():
    keys = ("secret", "access", "api", "private", "account", "master_symmetric", "encryption")
    tokens = ("access", "auth", "api", "session", "bearer", "refresh", "sas", "security")
    names = ["password", "passwd", "pwd", "passphrase", "secret", "credential", "authorization", "connectionstring"]
    for joint in ("", "_"):
        names += [f"{it}{joint}key" for it in keys] + [f"{it}{joint}token" for it in tokens]
    for name in names:
        assert mask_sql(f"SELECT f({name.upper()} => 'hunter2')") == f"SELECT f({name.upper()} => '***')"
    assert mask_sql("SELECT 'a?sig=hunter2', 'X-Signature=hunter2'") == "SELECT 'a?sig=***', 'X-Signature=***'"
