from pathlib import Path

from tests.second_pass import PREFIXES


def test_a_renamed_test_does_not_drop_out_of_the_second_pass():
    def exists(prefix):
        path, _, name = prefix.partition("::")
        files = Path(__file__).parent.glob(f"{path}*")
        return any(file.is_file() and f"def {name or 'test_'}" in file.read_text() for file in files)

    assert [prefix for prefix in PREFIXES if not exists(prefix)] == []
