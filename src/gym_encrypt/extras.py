"""Imports of optional dependencies, with an error that names the extra."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into advice to install ``extra``."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs the module {error.name!r}, which is not installed. Install gym-encrypt's "
            f'[{extra}] extra: pip install ".[{extra}]" in a clone of gym-encrypt.',
            name=error.name,
        ) from error


def require(module: str, extra: str) -> Any:
    """Import ``module``, which comes with ``extra``."""
    with needs_extra(extra):
        return importlib.import_module(module)
