"""The base of every reply, which fills a dataclass from JSON."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, TypeVar

_R = TypeVar("_R", bound="Reply")


def read_with(convert: Callable[[Any], Any]) -> dict[str, Any]:
    """Returns the metadata of a field whose JSON value goes through `convert`."""
    return {"convert": convert}


def read_each_with(convert: Callable[[Any], Any]) -> dict[str, Any]:
    """Returns the metadata of a list whose items go through `convert`."""
    return read_with(lambda items: [convert(item) for item in items])


def parse_time(text: str) -> datetime:
    # Before Python 3.11, fromisoformat takes neither Z nor nine digits.
    text = text.replace("Z", "+00:00")
    whole, fraction, zone = text[:19], text[20:-6], text[-6:]
    return datetime.fromisoformat(f"{whole}.{fraction[:6]:0<6}{zone}").astimezone(timezone.utc)


@dataclass(frozen=True, kw_only=True)
class Reply:
    raw: Mapping[str, Any] = field(repr=False, compare=False)

    @classmethod
    def from_json(cls: type[_R], data: Mapping[str, Any]) -> _R:
        """Reads the fields that it knows. One that is absent or null takes its default."""
        values = {
            f.name: f.metadata["convert"](data[f.name]) if f.metadata else data[f.name]
            for f in dataclasses.fields(cls)
            if data.get(f.name) is not None
        }
        for name in ("path", "target"):
            if name in values and data.get(name + "_base64"):
                values[name] = base64.b64decode(data[name + "_base64"]).decode(errors="surrogateescape")
        return cls(**values | {"raw": data})

    def _exact(self, name: str) -> bytes:
        encoded = self.raw.get(name + "_base64")
        return base64.b64decode(encoded) if encoded else str(self.raw.get(name, "")).encode()
