"""Checking JSON against the TypedDicts that describe it."""

from collections.abc import Callable
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict


def validator(hint: Any) -> Callable[[Any], bool]:
    """Keys that the TypedDict lacks are let through: a later release may have added them."""
    if is_typeddict(hint):
        fields = {key: validator(kind) for key, kind in get_type_hints(hint).items()}
        return lambda record: (
            type(record) is dict
            and hint.__required_keys__ <= record.keys()
            and all(fields[key](value) for key, value in record.items() if key in fields)
        )
    if get_origin(hint) is list:
        item = validator(*get_args(hint))
        return lambda items: type(items) is list and all(map(item, items))
    if get_origin(hint) is dict:
        item = validator(get_args(hint)[1])
        return lambda items: type(items) is dict and all(map(item, items.values()))
    kinds = get_args(hint) or (hint,)
    kinds += (int,) * (float in kinds)  # Other JSON writers drop the ".0".
    return lambda value: type(value) in kinds or hint is Any
