from meteor_tasks.model.roles import adopt_roles, role_of
from meteor_tasks.model.urns import parse_urn


def test_a_run_that_emits_only_tables_leaves_the_other_roles_of_its_service():
    """As when one worker runs a `sql` recipe on PostgreSQL beside a `postgres` recipe."""
    adopt_roles("postgres", {"table": "dataset"})
    assert role_of("postgres", "trigger") == "procedure"
    assert parse_urn("urn:postgres:eu:prod:trigger:shop.films.touch").kind == "trigger"


def test_two_extractors_that_a_worker_lacks_may_share_a_service():
    adopt_roles("shared_by_two", {"cube": "semantic_model"})
    adopt_roles("shared_by_two", {"report": "dashboard"})
    assert [role_of("shared_by_two", it) for it in ("cube", "report")] == ["semantic_model", "dashboard"]
