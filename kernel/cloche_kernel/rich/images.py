"""Shows a Pillow image when the code shows it, or saves it to a path."""

import os
import sys
from typing import Any

from IPython.display import display

from cloche_kernel.patching import Function, when_imported, wraps_function
from cloche_kernel.scripts.workspace_modules import is_installed

# A loop that converts a folder of photographs should not send them all.
_MAX_PREVIEWS_PER_CELL = 10
_PREVIEW_PIXELS = (2048, 2048)
_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


class Images:
    def __init__(self) -> None:
        self._previews = 0
        when_imported("PIL.Image", self._adapt)

    def begin_cell(self) -> None:
        self._previews = 0

    def _adapt(self, pillow: Any) -> None:
        @wraps_function(pillow.Image, "show")
        def show(_original: Function, image: Any, title: str | None = None) -> None:
            _display_as_png(image)

        @wraps_function(pillow.Image, "save")
        def save(original: Function, image: Any, fp: object, *arguments: Any, **options: Any) -> None:
            original(image, fp, *arguments, **options)
            # Libraries save through Pillow too: matplotlib would show each chart twice.
            by_library = is_installed(sys._getframe(2).f_code.co_filename)
            if isinstance(fp, str | bytes | os.PathLike) and not by_library and self._previews < _MAX_PREVIEWS_PER_CELL:
                self._previews += 1
                preview = image.copy()
                if preview.mode != "I;16":
                    preview.thumbnail(_PREVIEW_PIXELS)
                _display_as_png(preview)


def _display_as_png(image: Any) -> None:
    display(image if image.mode in _PNG_MODES else image.convert("RGB"), exclude=["image/jpeg"])
