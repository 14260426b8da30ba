"""JSON records that carry a checksum of their own content."""

import hashlib
import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from f2f.core.errors import DamagedError, F2FError


def added() -> Any:
    """A field that an earlier format lacks. While None it is not written, so that format's records stay the same."""
    return Field(default=None, exclude_if=lambda value: value is None)


def sha256(data: bytes | str) -> str:
    return hashlib.sha256(data.encode(errors="surrogateescape") if isinstance(data, str) else data).hexdigest()


def to_json(content: object) -> bytes:
    return json.dumps(content, sort_keys=True, separators=(",", ":")).encode()


def parse(data: bytes | str | None, where: str) -> dict[str, Any]:
    """A JSON object that f2f wrote."""
    try:
        content = json.loads(data or b"")
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise DamagedError(f"{where} is missing or is not JSON")
    return content


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def sealed(self) -> dict[str, Any]:
        content = self.model_dump(mode="json")
        return content | {"checksum": sha256(to_json(content))}

    @classmethod
    def unsealed(cls, sealed: dict[str, Any], where: str) -> Self:
        """A record with a `version` field refuses versions past that field's default, before it checks anything."""
        field, version = cls.model_fields.get("version"), sealed.get("version")
        if field and isinstance(version, int) and version > field.default:
            raise F2FError(
                f"{where} has format version {version}, and this f2f reads up to {field.default}. Upgrade f2f."
            )
        content = {name: value for name, value in sealed.items() if name != "checksum"}
        if sealed.get("checksum") != sha256(to_json(content)):
            raise DamagedError(f"{where} fails its checksum")
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise DamagedError(f"{where} is not a valid record ({error.errors()[0]['msg']})") from error
