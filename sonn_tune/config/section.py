"""The base class of every settings section."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Immutable, and rejects unknown keys. Field docstrings are copied to docs/study-file.md."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True
    )
