"""Refuses options that Megatron's other layers obey and that these would ignore."""

from typing import Any


def refuse(config: Any, flags: dict[str, str]) -> None:
    """Raises if the config sets one of the fields, which are the keys. Older releases lack some."""
    for field, flag in flags.items():
        if getattr(config, field, None):
            raise unsupported(field, flag)


def unsupported(field: str, flag: str) -> ValueError:
    return ValueError(
        f"tutti.megatron does not support {flag} (config.{field}): drop it, or use the stock spec"
    )
