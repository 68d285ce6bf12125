"""Whether spans go to a collector, by the OpenTelemetry variables that its SDK leaves to the application."""

import os

_EXPORTER, _OTLP = "OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP"


def is_wanted() -> bool:
    if _setting("OTEL_SDK_DISABLED") == "true" or _setting(_EXPORTER) == "none":
        return False
    return any(map(_setting, (_EXPORTER, f"{_OTLP}_ENDPOINT", f"{_OTLP}_TRACES_ENDPOINT")))


def obstacle() -> str:
    """Why no span is sent although a collector is wanted, if that is so."""
    if not is_wanted():
        return ""
    protocol = f"{_OTLP}_TRACES_PROTOCOL" if _setting(f"{_OTLP}_TRACES_PROTOCOL") else f"{_OTLP}_PROTOCOL"
    for name, supported in ((_EXPORTER, "otlp"), (protocol, "http/protobuf")):
        if _setting(name) not in ("", supported):
            return f"No spans are sent: {name} is {_setting(name)}, and ppl supports only {supported}."
    # This import is slow, and most gateways have no collector.
    from importlib.metadata import distributions

    if not any(distributions(name="opentelemetry-exporter-otlp-proto-http")):
        return "No spans are sent: they need an extra. Run pip install '.[otel]' in a clone."
    return ""


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
