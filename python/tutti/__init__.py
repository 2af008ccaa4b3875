"""Tutti, a collective runtime for GPUs. `tutti.torch` and `tutti.megatron` are its layers."""

from tutti._library import TuttiError, version

__all__ = ["TuttiError", "version"]
