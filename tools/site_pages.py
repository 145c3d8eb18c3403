"""A MkDocs hook that lays the site out as the repository is, so that one link works in both."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

LINK_TO_SOURCE = re.compile(r"(?<=\]\()(?!https?:)[^)#]+\.(?:py|mjs|toml|yaml|conf|txt|json)(?=\))")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    root = Path(config.config_file_path).parent
    pages = [*root.glob("*.md"), *root.glob("docs/**/*.md")]
    site = Files(file for file in files if file.src_dir != config.docs_dir)  # the theme's own files
    for path in (*pages, *root.glob("docs/images/*")):
        site.append(File(path.relative_to(root).as_posix(), str(root), config.site_dir, config.use_directory_urls))
    linked = {(page.parent / link).resolve() for page in pages for link in LINK_TO_SOURCE.findall(page.read_text())}
    for source in sorted(filter(Path.is_file, linked)):  # MkDocs reports the links to the others
        name = source.relative_to(root).as_posix()
        shown = f"# `{name}`\n\n````{source.suffix[1:]}\n{source.read_text()}````\n"
        site.append(File.generated(config, f"{name}.md", content=shown, inclusion=InclusionLevel.NOT_IN_NAV))
    return site


def on_page_markdown(markdown: str, **_: object) -> str:
    """A browser would download a source file, so the site links to a page that shows it."""
    return LINK_TO_SOURCE.sub(r"\g<0>.md", markdown)
