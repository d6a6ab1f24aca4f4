"""A MkDocs hook that brings in the files outside docs/ to which the manual links.

The pages are written for a repository browser, so their links are paths in the repository. On the site, the README
is the home page, the changelog is a page, and each source file or folder that is linked gets a page under source/.
"""

import logging
import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
PAGES_AT_THE_ROOT = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LANGUAGES = {".py": "python", ".pyi": "python", ".pyx": "cython", ".pxd": "cython", ".toml": "toml", ".yml": "yaml"}

# Code is matched first, so that `f[0](y)` is not taken for a link.
CODE_OR_LINK = re.compile(
    r"""
    (?P<ticks>`+) .*? (?P=ticks)                               # code between backticks
    | \n\n (?:[ ]{4} [^\n]* \n)+                               # an indented block
    | \]\( (?P<path>[^)\#:\s]+) (?P<anchor>\#[^)]*)? \)        # a link with no scheme
    """,
    re.DOTALL | re.VERBOSE,
)

log = logging.getLogger("mkdocs.hooks.repository")


def on_files(files, config):
    """Rewrite the links of every page, and add a page for whatever they lead to. Paths are from the root."""
    waiting = [*PAGES_AT_THE_ROOT, *(f"docs/{file.src_uri}" for file in files.documentation_pages())]
    done = set()
    while waiting:
        path = waiting.pop()
        if path in done:
            continue
        done.add(path)
        markdown, linked = with_site_links(as_markdown(path), path)
        waiting += [target for target in linked if site_path(target).startswith("source/")]
        if original := files.get_file_from_path(site_path(path)):
            files.remove(original)
        files.append(File.generated(config, site_path(path), content=markdown))
    return files


def on_page_markdown(markdown, page, **_):
    """Highlight the examples that show their output as sessions, and keep source files out of the search."""
    if page.file.src_uri.startswith("source/"):
        page.meta["search"] = {"exclude": True}
    return markdown.replace("```python\n>>>", "```pycon\n>>>")


def site_path(path):
    """Where a file or folder of the repository is on the site."""
    if path in PAGES_AT_THE_ROOT:
        return PAGES_AT_THE_ROOT[path]
    if path.startswith("docs/") and (ROOT / path).is_file() and not path.endswith(".py"):
        return path.removeprefix("docs/")
    visible = "/".join(part.lstrip(".") for part in path.split("/"))  # MkDocs leaves out names that start with a dot
    return f"source/{visible}.md"


def as_markdown(path):
    """A page as it is, a source file as one block of code, or a folder as a list of its source files."""
    file = ROOT / path
    if file.is_dir():
        names = sorted(child.name for child in file.iterdir() if child.suffix in LANGUAGES)
        return f"# `{path}/`\n\n" + "".join(f"- [`{name}`]({file.name}/{name})\n" for name in names)
    text = file.read_text(encoding="utf-8")
    if file.suffix == ".md":
        return text
    return f"# `{path}`\n\n````{LANGUAGES.get(file.suffix, 'text')}\n{text}````\n"


def with_site_links(markdown, path):
    """The page at `path` with links that work on the site, and the paths to which they lead."""
    linked = []

    def rewrite(match):
        if match["path"] is None:
            return match[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), match["path"]))
        if not (ROOT / target).exists():
            log.warning("%s links to %s, which does not exist", path, target)
            return match[0]
        linked.append(target)
        relative = posixpath.relpath(site_path(target), posixpath.dirname(site_path(path)) or ".")
        return f"]({relative}{match['anchor'] or ''})"

    return CODE_OR_LINK.sub(rewrite, markdown), linked
