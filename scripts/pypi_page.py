"""A build hook that makes the PyPI page from the README, whose relative links would lead nowhere there.

The publishing workflow sets ``GYM_ENCRYPT_REPOSITORY`` to the repository's address on GitHub, and
``GYM_ENCRYPT_TAG`` to the tag. A build without them keeps the text of each link, and leaves pictures out.
"""

import os
import re
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

RELATIVE_LINK = re.compile(r"(?P<picture>!?)\[(?P<text>[^\]]*)\]\((?!https?:)(?P<target>[^)\s]+)\)")
PROJECT_LINKS = {"Documentation": "README.md#manual", "Changelog": "CHANGELOG.md", "Security": "SECURITY.md"}


class PyPIPage(MetadataHookInterface):
    """Fills in the project's ``readme`` and ``urls``."""

    def update(self, metadata: dict[str, Any]) -> None:
        repository = os.environ.get("GYM_ENCRYPT_REPOSITORY")
        tag = os.environ.get("GYM_ENCRYPT_TAG", "main")

        def rewrite(link: re.Match[str]) -> str:
            if not repository:
                return "" if link["picture"] else link["text"]
            view = "raw" if link["picture"] else "blob"
            target = re.sub("^#", "README.md#", link["target"])
            return f"{link['picture']}[{link['text']}]({repository}/{view}/{tag}/{target})"

        readme = Path(self.root, "README.md").read_text(encoding="utf-8")
        metadata["readme"] = {"content-type": "text/markdown", "text": RELATIVE_LINK.sub(rewrite, readme)}
        metadata["urls"] = {}
        if repository:
            pages = {name: f"{repository}/blob/{tag}/{page}" for name, page in PROJECT_LINKS.items()}
            metadata["urls"] = {"Source": repository, **pages}
