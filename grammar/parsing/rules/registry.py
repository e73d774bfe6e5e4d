"""Where the parser finds the function for a rule."""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}


def rule(function: Rule) -> Rule:
    RULES[function.__name__] = function
    return function
