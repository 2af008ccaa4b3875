"""Serves Transformer Engine's user buffers, so that its layers get their overlap from Tutti.

`tutti run` calls `enable` when the job imports Transformer Engine.
"""

import os
import sys

__all__ = ["enable"]


def enable() -> None:
    """Call it before `initialize_ub` is called or imported by name. Until that function is called,
    Transformer Engine works as it did. Calling this again does nothing."""
    if os.environ.get("TUTTI_TRANSFORMER_ENGINE") == "0":
        return
    __import__("transformer_engine.pytorch")
    from tutti.transformer_engine import _start

    _start.take_over(sys.modules["transformer_engine.pytorch.module.base"])
