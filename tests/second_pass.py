"""Which tests depend on Django's version or on the database. `--only-django` runs just those.

The others check routing, translation and relaying, which read a snapshot and write to a queue whatever is behind those.
"""

# Every test that uses the ORM in its own process has one of these.
FIXTURES = {"db", "transactional_db"}
# Tests that reach Django or the database in another way, mostly through a real gateway, by how their ids begin.
PREFIXES = (
    # Pages that rest on the ORM, or on the admin's own forms and scripts.
    "admin/operators/",
    "admin/support/test_home.py",
    "admin/support/test_requests.py",
    "admin/test_home_browser.py",
    # Pages that show what Redis and the router hold: a visit to each.
    "admin/support/test_api_reference.py::test_the_admin_links",
    "admin/support/test_body_check.py::test_a_form_that_is_too_large",
    "admin/support/test_body_check.py::test_too_large_a_body",
    "admin/support/test_body_check.py::test_with_its_defaults",
    "admin/support/test_entries.py::test_a_frozen_or_stopped_redis",
    "admin/support/test_entries.py::test_a_miss_is_followed",
    "admin/support/test_entries.py::test_an_outsider_is_refused",
    "admin/support/test_entries.py::test_entries_are_filtered",
    # Logins, the management API and Django's validators.
    "admin/test_login.py",
    "admin/test_single_sign_on.py",
    "clients/test_openapi.py",
    "management_api/",
    "models_config/",
    "proxy/test_bad_input.py::test_a_form_for_the_admin",
    "server/test_redis_faults.py::test_entries_are_django_redis_values",
    # Starting, migrating and opening what earlier releases stored.
    "ledger/test_upgrade",
    "server/test_managed_stores.py::test_nodes_start_together_behind_pgbouncer",
    "server/test_nodes.py",
    "server/test_starting.py::test_an_edit_reaches",
    "server/test_starting.py::test_the_first_start",
    "server/test_starting.py::test_the_secret_key",
    "server/test_stored_data",
    # What workers write to the database and read back: rows, totals, counts, alerts and owners.
    "company/test_alerts.py",
    "company/test_budgets.py",
    "ledger/test_limits.py",
    "ledger/test_rows.py",
    "proxy/test_guarantees.py::test_a_client_sees_no_id",
    "proxy/test_stored_state.py",
    "server/test_redis_faults.py::test_without_redis",
    "server/test_stopping.py::test_a_stream_that_outlasts",
    "server/test_stopping.py::test_old_rows_are_pruned",
    # The proxy's views, which are DRF's: each route through the providers' own clients.
    "clients/test_anthropic_sdk.py",
    "clients/test_openai_sdk.py",
    "proxy/test_drf.py",
)


def depends_on_django(item):
    uses_fixture = not FIXTURES.isdisjoint(item.fixturenames) or item.get_closest_marker("django_db")
    return bool(uses_fixture) or item.nodeid.removeprefix("tests/").startswith(PREFIXES)
