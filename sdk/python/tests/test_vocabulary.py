import os
from collections.abc import Iterable

import httpx

from sandq import models, options


def test_every_field_is_one_that_the_api_has() -> None:
    schemas = httpx.get(os.environ["SANDQ_URL"] + "/openapi.json", trust_env=False, timeout=None).json()["components"]["schemas"]
    ours: dict[str, Iterable[str]] = {
        **{name: getattr(options, name).__annotations__ for name in ("JobRequest", "Limits", "File", "Case", "BatchDefaults")},
        **{
            name: getattr(models, name).__dataclass_fields__
            for name in ("Job", "CaseResult", "Artifact", "Template", "FileInfo", "GrepMatch", "Snapshot", "Results")
        },
        "SessionRequest": options.SessionOptions.__annotations__,
        "Session": models.SessionInfo.__dataclass_fields__,
        "Batch": models.Progress.__dataclass_fields__,
    }
    for name, fields in ours.items():
        assert set(fields) - {"raw"} <= set(schemas[name]["properties"]), name
