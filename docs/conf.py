"""Sphinx's settings. The site is the repository's Markdown, and the README is its front page."""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

import gym_encrypt

project = "gym-encrypt"
release = gym_encrypt.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md", "docs/**"]
myst_heading_anchors = 3

# A class shows the methods that it inherits, but for those of these classes of other libraries.
FOREIGN_BASES = "BaseException,ImportError,Env,Wrapper,VectorEnv,VectorWrapper,Struct,tuple,object"
# Every Gymnasium wrapper has the first five, and the others serve only the library itself.
UNSHOWN = "observation,observations,reset,step,spec,encryption_chain,engine,header,open,draw,reference"
autodoc_default_options = {"members": True, "inherited-members": FOREIGN_BASES, "exclude-members": UNSHOWN}
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["style"]
html_css_files = ["wide.css"]


def contents(text: str, caption: str) -> str:
    """A group in the sidebar, of the pages that ``text`` links to."""
    pages = "\n".join(re.findall(r"\]\((\S+)\.(?:md|rst)\)", text))
    return f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """Make the sidebar from the tables of pages. A page that those lack fails the build."""
    if name == root_doc:
        manual = source[0].split("## Manual")[1].split("\n## ")[0]
        for table in manual.strip().split("\n\n"):
            source[0] += contents(table, caption=table.split("|")[1].strip())
    elif name == "docs/api":
        source[0] += contents(source[0], caption="Modules")


def add_index(app: Sphinx, error: Exception | None) -> None:
    """A web server looks for index.html."""
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_index)
