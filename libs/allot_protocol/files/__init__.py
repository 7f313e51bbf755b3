"""Reads the files that people write: YAML, tables and archives. Each error names its line and its remedy."""
