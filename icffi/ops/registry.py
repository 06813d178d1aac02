"""Each op by its name, which is all that a compiled program holds."""

from collections.abc import Callable
from typing import Any

OPS: dict[str, Callable[..., Any]] = {}
