"""Lets each cell call logging.basicConfig as if it were the first."""

import logging
import sys
from typing import Any

from cloche_kernel.patching import Function, wraps_function


class LogSetup:
    def __init__(self) -> None:
        self._handlers: list[logging.Handler] = []
        self._set_up_by_this_cell = False
        wraps_function(logging, "basicConfig")(self._basic_config)

    def begin_cell(self) -> None:
        self._set_up_by_this_cell = False

    def _basic_config(self, basic_config: Function, **options: Any) -> None:
        root = logging.getLogger()
        # Only an earlier basicConfig is overruled, and only by a cell: never handlers that were added by hand.
        called_by_cell = sys._getframe(2).f_globals.get("__name__") == "__main__"
        if called_by_cell and not self._set_up_by_this_cell and root.handlers == self._handlers:
            options.setdefault("force", True)
        takes_effect = options.get("force") or not root.handlers
        basic_config(**options)
        if takes_effect:
            self._handlers = list(root.handlers)
            self._set_up_by_this_cell = True
