"""Sphinx's settings for the manual's site, which ``make docs`` builds into ``build/site``.

The pages are plain Markdown files that also read well on a git host, so they hold no Sphinx syntax.
The site's source folder is the whole project, which lets relative links between the README,
``docs/``, the model cards and the experiments work in both places. Whatever only the site needs,
such as its navigation, is added here as each page is read.
"""

import re
import tomllib
from pathlib import Path

from sphinx.application import Sphinx

PROJECT = Path(__file__).parents[2]

#: The sidebar: each section's pages, as paths without a suffix. A page that is missing from it
#: fails the build.
NAVIGATION = {
    "Start here": ["docs/tutorial"],
    "How to use a scorer": [
        "docs/scoring",
        "docs/gate",
        "docs/rules",
        "docs/light_install",
        "docs/service",
        "docs/capture",
        "docs/video",
        "docs/faces",
        "docs/components",
    ],
    "How to measure and train": [
        "docs/studies",
        "docs/audits",
        "docs/in_service",
        "docs/training",
        "docs/datasets",
        "docs/papers",
        "docs/mlflow",
        "docs/machines",
        "docs/extending",
    ],
    "Reference": [
        "docs/methods",
        "docs/metrics",
        "docs/configuration",
        "docs/bundles",
        "docs/provenance",
        "docs/scale",
        "docs/glossary",
        "docs/python",
        "docs/site/api",
    ],
    "Models and results": ["checkpoints/*", "experiments/README", "experiments/*/README"],
    "Development": ["docs/architecture", "CHANGELOG"],
}
#: A Markdown link to a path in the project, as in ``[text](path#anchor)``.
RELATIVE_LINK = re.compile(r"\[(?P<text>[^][]*)\]\((?P<path>[^):#]+)(?P<anchor>#[^)]*)?\)")

project = "fiqa_lab"
release = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["version"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "checkpoints/*", "experiments/**"]
exclude_patterns = [".*", "build", "mlruns", "runs"]  # large folders, which need not be searched
myst_heading_anchors = 4  # headings down to this depth get the anchors that git hosts give them

autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False  # PyTorch's own docstrings do not describe our subclasses
napoleon_use_ivar = True  # so that an attribute's description does not clash with its member's
python_maximum_signature_line_length = 88
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"fiqa_lab {release}"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_extra_path = ["index.html"]  # leads to the README, which is the front page
html_copy_source = False
html_show_copyright = False


def navigation_as_markdown() -> str:
    """Returns ``NAVIGATION`` as hidden tables of contents, from which Sphinx makes the sidebar."""
    lines = []
    for caption, pages in NAVIGATION.items():
        lines += ["", "```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", "", *pages]
        lines += ["```", ""]
    return "\n".join(lines)


def with_folder_links_resolved(text: str, page_folder: Path) -> str:
    """Returns a page's text with each link to a folder pointing at that folder's README.

    A git host shows a folder's README by itself, but the site has no pages for folders. A link to a
    folder without a README becomes plain text.
    """

    def resolved(link: re.Match[str]) -> str:
        target = page_folder / link["path"]
        if not target.is_dir():
            return link[0]
        if not (target / "README.md").exists():
            return link["text"]
        return f"[{link['text']}]({link['path'].rstrip('/')}/README.md{link['anchor'] or ''})"

    return RELATIVE_LINK.sub(resolved, text)


def adapt_page(app: Sphinx, page: str, source: list[str]) -> None:
    """Adapts a page to the site. Sphinx passes its text as the only item of ``source``."""
    source[0] = with_folder_links_resolved(source[0], (PROJECT / page).parent)
    if page == root_doc:
        source[0] += navigation_as_markdown()


def setup(app: Sphinx) -> None:
    """Registers this file's additions. Sphinx calls it once, before it reads any page."""
    app.connect("source-read", adapt_page)
