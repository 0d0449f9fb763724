"""The configuration as a file: DIAL Core's config.json, as JSON or YAML."""

from models_config.file.exporting import export_document
from models_config.file.importing import import_document, import_file, import_file_if_changed
from models_config.schema.report import ConfigError

__all__ = ["ConfigError", "export_document", "import_document", "import_file", "import_file_if_changed"]
