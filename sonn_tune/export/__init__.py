"""Export a model as a formula or as code, with one module per format."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from sonn_tune.model.model import Model

Format = Literal["python", "text", "latex", "xlsx", "sql", "c", "onnx"]


def render_model(model: Model, format: Format, **options: Any) -> str | bytes:
    """Render `model` in `format`: bytes for xlsx and ONNX, and text for the other formats.

    `options` go to the `render` function of the format's module. Only SQL has any.
    """
    # Imported here so that the command line can list the formats without importing NumPy.
    from sonn_tune.export.order import sort_classes

    return import_module(f"{__name__}.{format}").render(sort_classes(model), **options)
