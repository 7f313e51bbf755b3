"""The sections of site.yaml. `site` puts them together."""
