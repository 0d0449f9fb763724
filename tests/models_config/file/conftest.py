import pytest


@pytest.fixture(autouse=True)
def example_variables(db, monkeypatch):
    for name in ("EAST", "WEST", "SPARE", "AZURE", "TEAM"):
        monkeypatch.setenv(f"{name}_KEY", f"{name.lower()}-secret-1")
