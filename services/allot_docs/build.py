"""Runs MkDocs on the pages, with a plugin that adds the generated reference and the files that the pages link to."""

import posixpath
import re
from pathlib import Path

from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.config.base import LegacyConfig
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import Abort
from mkdocs.plugins import BasePlugin
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from allot_docs.reference import commands, job_fields, routes, settings, slurm_options
from allot_docs.sources import source_file

_GENERATORS = {
    "reference/cli.md": commands.markdown,
    "reference/slurm-options.md": slurm_options.markdown,
    "reference/job-fields.md": job_fields.markdown,
    "reference/settings.md": settings.markdown,
    "reference/routes.md": routes.markdown,
}
_PLACEHOLDER = "*The rest of this page is generated from the code."
_PAGES_AT_THE_ROOT = ("CHANGELOG.md", "CONTRIBUTING.md")
_RELATIVE_LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")
_TITLED_CODE = re.compile(r'^(```\w+) title="(.*)"$', re.MULTILINE)


def build_site(folder: Path, *, strict: bool) -> None:
    """Replaces the contents of `folder` with the site. With `strict`, any warning raises `Abort`."""
    # MkDocs empties the folder, so a mistyped path must not get that far.
    if folder.exists() and any(folder.iterdir()) and not (folder / "search/search_index.json").exists():
        raise Abort(f"{folder} holds other files, which the build would delete. Name an empty or a new folder.")
    config = load_config(
        str(source_file("mkdocs.yml")),
        site_dir=str(folder.resolve()),
        strict=strict,
        theme={"name": None, "custom_dir": str(Path(__file__).with_name("theme")), "static_templates": ["search.html"]},
    )
    config.plugins["allot"] = _RepositoryPlugin()
    build(config)


class _RepositoryPlugin(BasePlugin[LegacyConfig]):  # type: ignore[no-untyped-call]
    """Lets the pages link to any file of the repository, so that the same links work there and on the site."""

    def on_files(self, files: Files, /, *, config: MkDocsConfig) -> Files:
        for name in _PAGES_AT_THE_ROOT:
            files.append(File.generated(config, name, abs_src_path=str(source_file(name))))
        linked = {
            _target(page, link)
            for page in files.documentation_pages()
            for link in _RELATIVE_LINK.findall(page.content_string)
        }
        for path in sorted(linked):
            if source_file(path).is_file() and _on_the_site(path) not in files.src_uris:
                files.append(File.generated(config, _on_the_site(path), abs_src_path=str(source_file(path))))
        return files

    def on_page_markdown(self, markdown: str, /, *, page: Page, config: MkDocsConfig, files: Files) -> str:
        here = posixpath.dirname(page.file.src_uri) or "."
        markdown = _RELATIVE_LINK.sub(
            lambda link: posixpath.relpath(_on_the_site(_target(page.file, link[0])), here), markdown
        )
        # Python-Markdown knows no title on a block of code, so it goes on a line above.
        markdown = _TITLED_CODE.sub(r"`\2`\n\n\1", markdown)
        if generate := _GENERATORS.get(page.file.src_uri):
            return markdown[: markdown.index(_PLACEHOLDER)] + generate()
        return markdown


def _target(page: File, link: str) -> str:
    """Returns the path, from the repository's root, of the file that a link on the page leads to."""
    folder = "" if page.src_uri in _PAGES_AT_THE_ROOT else posixpath.dirname(f"docs/{page.src_uri}")
    return posixpath.normpath(posixpath.join(folder, link))


def _on_the_site(path: str) -> str:
    """Returns where a file of the repository lies on the site. The suffix has a browser show code as text."""
    return path.removeprefix("docs/") if path.startswith("docs/") or path in _PAGES_AT_THE_ROOT else f"files/{path}.txt"
