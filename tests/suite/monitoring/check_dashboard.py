"""Checks a dashboard against the types in Grafana's Foundation SDK.

The SDK is generated from Grafana's schemas, but its own parser accepts anything. So this compares
each value with the type that the SDK declares for it, and prints one line for each mistake.

Usage: check_dashboard.py FILE
"""

import enum
import importlib
import json
import re
import sys
import typing
from collections.abc import Iterator
from typing import Any

from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import dashboard, prometheus


def attribute(key: str, fields: dict[str, Any]) -> str:
    """The SDK's name for a JSON key: gridPos is grid_pos, and type is type_val."""
    name = re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), key)
    return name if name in fields else name + "_val"


def check_object(value: dict[str, Any], kind: type, path: str, plugin: Any) -> Iterator[str]:
    fields = typing.get_type_hints(kind)
    # The types of a panel's options come from the plugin that draws it.
    if kind is dashboard.Panel:
        try:
            plugin = importlib.import_module(f"grafana_foundation_sdk.models.{value.get('type')}")
        except ModuleNotFoundError:
            yield f"{path}.type: unknown panel type"
            return
        fields["options"] = typing.Optional[plugin.Options]
    if kind is dashboard.FieldConfig:
        del fields["custom"]
        if hasattr(plugin, "FieldConfig"):
            fields["custom"] = typing.Optional[plugin.FieldConfig]

    for key, item in value.items():
        if "_" in key or attribute(key, fields) not in fields:
            yield f"{path}.{key}: unknown key"
        else:
            yield from check(item, fields[attribute(key, fields)], f"{path}.{key}", plugin)
    for name in sorted(fields.keys() - {attribute(key, fields) for key in value}):
        if type(None) not in typing.get_args(fields[name]):
            yield f"{path}: {name} is missing"


def check(value: Any, kind: Any, path: str, plugin: Any = None) -> Iterator[str]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is object:
        return
    if kind is Dataquery:
        kind = prometheus.Dataquery

    if origin is typing.Union:
        # If no alternative fits, the mistakes of the nearest one are the useful ones.
        kinds = [one for one in arguments if one is not type(None) or value is None]
        if dashboard.RowPanel in kinds and isinstance(value, dict):
            kinds = [dashboard.RowPanel if value.get("type") == "row" else dashboard.Panel]
        yield from min((list(check(value, one, path, plugin)) for one in kinds), key=len)
    elif origin is list and isinstance(value, list):
        for index, item in enumerate(value):
            yield from check(item, arguments[0], f"{path}[{index}]", plugin)
    elif origin is dict and isinstance(value, dict):
        for key, item in value.items():
            yield from check(item, arguments[1], f"{path}.{key}", plugin)
    elif origin is typing.Literal or isinstance(kind, enum.EnumType):
        choices = arguments or [member.value for member in kind]
        if value not in choices:
            yield f"{path}: {value!r} is not one of {choices}"
    elif hasattr(kind, "from_json") and isinstance(value, dict):
        yield from check_object(value, kind, path, plugin)
    elif type(value) is not kind and (type(value), kind) != (int, float):
        yield f"{path}: {value!r} is not of type {kind.__name__}"


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as file:
        mistakes = list(check(json.load(file), dashboard.Dashboard, "dashboard"))
    sys.exit("\n".join(mistakes) or None)
