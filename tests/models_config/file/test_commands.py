import io
import json
import os
import shutil
import subprocess
import sys

import pytest
from django.core.management import CommandError, call_command

from models_config.models import Deployment
from tests.models_config.documents import EXAMPLES


def test_import_works_on_a_new_data_folder(tmp_path):
    environment = os.environ | {"WARMGATE_DATA_DIR": str(tmp_path), "DATABASE_URL": ""}
    command = [sys.executable, EXAMPLES.parent / "manage.py", "import_config", EXAMPLES / "anthropic.yaml"]
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    assert output.splitlines()[-1] == "Configuration imported: 3 added."


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path, monkeypatch):
    (path := tmp_path / "c.yaml").write_bytes("roles: {køb-模: {}}".encode())
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "latin-1", write_through=True))
    call_command("import_config", path)
    assert terminal.buffer.getvalue().startswith(b"added roles.k\xf8b-\\u6a21\n")


def test_a_dry_run_prints_the_changes_and_export_prints_json(capsys):
    call_command("import_config", EXAMPLES / "anthropic.yaml")
    call_command("import_config", EXAMPLES / "azure-and-vllm.yaml", "--dry-run", "--prune")
    lines = capsys.readouterr().out.splitlines()
    assert "removed models.sonnet" in lines
    assert lines[-1].startswith("Dry run, nothing saved")
    call_command("export_config")
    assert list(json.loads(capsys.readouterr().out)["models"]) == ["sonnet"]


def test_a_fault_is_a_message_and_not_a_traceback(monkeypatch):
    monkeypatch.delenv("SPARE_KEY")
    with pytest.raises(CommandError, match=r"upstreams\[2\].key: the environment variable SPARE_KEY is not set"):
        call_command("import_config", EXAMPLES / "anthropic.yaml")
    assert not Deployment.objects.exists()


def test_a_command_says_that_an_older_database_needs_a_start(tmp_path):
    data = shutil.copytree(EXAMPLES.parent / "tests/fixtures/format-1/data", tmp_path / "data")
    environment = os.environ | {"WARMGATE_DATA_DIR": str(data), "DATABASE_URL": ""}
    command = [sys.executable, EXAMPLES.parent / "manage.py", "usage"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "from an older version. Back it up, then start `warmgate serve` once." in done.stderr
