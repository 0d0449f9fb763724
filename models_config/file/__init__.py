"""The configuration's file form: DIAL Core's config.json, as JSON or YAML.

An import goes `parsing` > `variables` > `read_*` (drafts) > `store_*` (rows). `exporting` goes back.
"""

from models_config.file.errors import ConfigError
from models_config.file.exporting import export_document
from models_config.file.importing import import_document, import_file, import_file_if_changed
from models_config.file.report import ImportReport

__all__ = ["ConfigError", "ImportReport", "export_document", "import_document", "import_file", "import_file_if_changed"]
