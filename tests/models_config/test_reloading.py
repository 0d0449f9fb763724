"""A reload among edits. It runs in a process of its own, since the tests' database allows no second writer."""

from tests.harness.gateway import Gateway

LOAD_AMONG_EDITS = """
from concurrent.futures import ThreadPoolExecutor
from django.db import connection
from models_config.file import import_document
from models_config.loading import load_snapshot

numbers = iter(range(50))

def edit():
    number = next(numbers)
    model = {"endpoint": "http://adapter", "overrideName": number}
    import_document({"models": {"m": model}, "keys": {"client-secret-1": {"project": number}}})

def query_then_edit(execute, sql, *arguments):
    result = execute(sql, *arguments)
    if sql.startswith("SELECT"):
        other.submit(edit).result()
    return result

def show(snapshot):
    [caller] = snapshot.callers.values()
    print(snapshot.services["openaiChatCompletions"]["m"].override_name, caller.project)

edit()
with ThreadPoolExecutor(1) as other, connection.execute_wrapper(query_then_edit):
    show(load_snapshot())
show(load_snapshot())
"""


def test_a_load_ends_with_one_whole_state_though_an_edit_follows_each_of_its_queries(tmp_path, new_database):
    gateway = Gateway(tmp_path, **new_database())
    during, after = gateway.run("shell", "--no-imports", "-c", LOAD_AMONG_EDITS).splitlines()
    model, project = after.split()
    assert during == "0 0"
    assert model == project != "0"
