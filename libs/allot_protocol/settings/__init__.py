"""Defines the sections of site.yaml. The module `site` puts them together."""
