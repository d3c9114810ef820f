"""The logins that can read each table, worked out from the roles and the ACLs as the server would."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from meteor_tasks.extractors.postgres.server import Rows
from meteor_tasks.plugin.tables import Table, set_readers, with_members

_PUBLIC = 0
_READS_ALL, _WRITES_ALL = "pg_read_all_data", "pg_write_all_data"

#: Every role may, unless someone has revoked that.
MAY_SEE_ROLES = "has_table_privilege('pg_roles', 'SELECT') AND has_table_privilege('pg_auth_members', 'SELECT')"

_GRANTEES = "ARRAY(SELECT grantee FROM aclexplode(nullif({}, '{{}}')) WHERE privilege_type = '{}')"

_ROLES = "SELECT oid, rolname, rolsuper, rolcanlogin AND (rolsuper OR rolconnlimit <> 0) FROM pg_roles"

# The owner of the database is a member of pg_database_owner without a grant.
_MEMBERS = """
SELECT m.roleid, m.member, {options} FROM pg_auth_members m JOIN pg_roles r ON r.oid = m.member
UNION ALL
SELECT o.oid, r.oid, {owner_inherits}, true FROM pg_roles o, pg_database d JOIN pg_roles r ON r.oid = d.datdba
WHERE o.rolname = 'pg_database_owner' AND d.datname = current_database()"""
_MEMBERS_BEFORE_16 = _MEMBERS.format(options="r.rolinherit, true", owner_inherits="r.rolinherit")
_MEMBERS_FROM_16 = _MEMBERS.format(options="m.inherit_option, m.set_option", owner_inherits="true")

_CONNECT = f"""
SELECT {_GRANTEES.format("coalesce(datacl, acldefault('d', datdba))", "CONNECT")}
FROM pg_database WHERE datname = current_database()"""

# One row for all the tables, or the columns of one name, that are granted alike. A folded partition has its own ACL.
_ACLS = """
WITH RECURSIVE tree (root, member) AS (
    SELECT oid, oid FROM unnest({oids}) oid
    UNION ALL SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = member WHERE root = ANY({parents}))
SELECT array_agg(root), name, {readers}, {users}
FROM tree JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = c.relnamespace,
    LATERAL (SELECT NULL, coalesce(c.relacl, acldefault('r', c.relowner))
             UNION ALL SELECT attname::text, attacl FROM pg_attribute
             WHERE (member <> root OR root = ANY({granted}))
                 AND attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attacl IS NOT NULL) granted (name, acl)
GROUP BY name, acl, n.nspacl, n.nspowner"""


def queries(version: int, blanks: Mapping[str, object]) -> list[str]:
    """Their results make a `Logins`. `blanks` has the `oids`, those with `granted` columns, and folded `parents`."""
    users = _GRANTEES.format("coalesce(n.nspacl, acldefault('n', n.nspowner))", "USAGE")
    acls = _ACLS.format(**blanks, readers=_GRANTEES.format("acl", "SELECT"), users=users)
    return [_ROLES, _MEMBERS_FROM_16 if version >= 160000 else _MEMBERS_BEFORE_16, _CONNECT, acls]


class Logins:
    def __init__(self, roles: Rows, members: Rows, connect: Rows, acls: Rows) -> None:
        self._roles = {oid: (name, is_super, may_log_in) for oid, name, is_super, may_log_in in roles}
        self._oids = {name: oid for oid, (name, *_) in self._roles.items()}
        self._superusers = {oid for oid, (_, is_super, _) in self._roles.items() if is_super}
        #: By role, the members that have its privileges, and those that may SET ROLE to it.
        self._heirs: dict[int, list[int]] = defaultdict(list, {_PUBLIC: list(self._roles)})
        self._setters: dict[int, list[int]] = defaultdict(list)
        for role, member, inherits, may_set in members:
            if inherits:
                self._heirs[role].append(member)
            if may_set:
                self._setters[role].append(member)
        self._connecting = {oid for oid in self._holders(next(connect)[0]) if self._roles[oid][2]}

        #: By table and then column, where None stands for the whole table.
        self._found: dict[int, dict[str | None, frozenset[str]]] = defaultdict(dict)
        logins_of = cache(self._logins)
        for tables, column, readers, users in acls:
            logins = logins_of(frozenset(readers), frozenset(users))
            for own in map(self._found.__getitem__, set(tables)):
                own[column] = own[column] | logins if column in own else logins

    def add_to(self, table: Table, oid: int) -> None:
        found = self._found[oid]
        set_readers(table, found[None], {column: logins for column, logins in found.items() if column})

    def _logins(self, readers: frozenset[int], users: frozenset[int]) -> frozenset[str]:
        """One role must hold both the table and its schema. CONNECT is checked before a login can SET ROLE."""
        able = self._holders(readers, _READS_ALL) & self._holders(users, _READS_ALL, _WRITES_ALL)
        return frozenset(self._roles[oid][0] for oid in with_members(able, self._setters) & self._connecting)

    def _holders(self, grantees: Iterable[int], *builtin: str) -> set[int]:
        """The roles that hold what these were granted. Being a superuser is not inherited."""
        roles = [*grantees, *(self._oids[name] for name in builtin if name in self._oids)]
        return (with_members(roles, self._heirs) | self._superusers) & self._roles.keys()
