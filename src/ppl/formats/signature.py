"""A manifest as a graph sees it."""

from ppl.formats.model import Manifest
from ppl.graph.model import FileSlot, Parameter, Signature


def signature(manifest: Manifest, *, label: str = "") -> Signature:
    """`label` is how messages name the version. By default it is the component's name."""
    return Signature(
        label=label or manifest.name,
        input_types=manifest.input_types,
        output_types=manifest.output_types,
        parameters={
            name: Parameter(type=each.type, default=each.default, required=each.required, secret=each.secret)
            for name, each in manifest.parameters.items()
        },
        file_slots={
            name: FileSlot(file_types=slot.file_types, optional=slot.is_optional)
            for name, slot in manifest.files.items()
        },
        streaming=manifest.streaming,
    )
