"""Imports that may fail, with an error that gives the command to mend them."""

import functools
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
            f"This needs the module {error.name!r}, which is not installed. "
            f'Install it with: pip install "gym-encrypt[{extra}]"',
            name=error.name,
        ) from error


def require(module: str, extra: str) -> Any:
    """Import ``module``, which comes with ``extra``."""
    with needs_extra(extra):
        return importlib.import_module(module)


@functools.cache
def opencv() -> Any:
    """Import OpenCV on first use, so that a broken one stops only what works on pictures."""
    try:
        import cv2
        from cv2 import resize  # noqa: F401  # An uninstalled twin can leave an empty package behind.
    except ImportError as error:
        raise MissingExtraError(
            f"This needs OpenCV, which cannot be imported: {error}. The packages opencv-python and "
            "opencv-python-headless overwrite each other's files, and the first needs a desktop's libraries. "
            "Mend it with: pip install --force-reinstall --no-deps opencv-python-headless",
            name="cv2",
        ) from error
    return cv2
