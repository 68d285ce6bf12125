"""OpenTelemetry's variables are heeded, or refused by name."""

import os

import pytest

from ppl.runtime import collector
from receiver import Receiver
from runtime.rig import builtin, request

PROTOCOL, TRACES_PROTOCOL = "OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"
ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector.invalid"}


@pytest.mark.parametrize(
    ("variables", "is_wanted", "obstacle"),
    [
        ({}, False, ""),
        ({PROTOCOL: "grpc"}, False, ""),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "None", PROTOCOL: "grpc"}, False, ""),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, False, ""),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "false", "OTEL_TRACES_EXPORTER": ""}, True, ""),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, True, ""),
        (ENDPOINT | {PROTOCOL: "grpc", TRACES_PROTOCOL: "http/protobuf"}, True, ""),
        (ENDPOINT | {PROTOCOL: "grpc"}, True, f"{PROTOCOL} is grpc"),
        (ENDPOINT | {TRACES_PROTOCOL: "http/json"}, True, f"{TRACES_PROTOCOL} is http/json"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, True, "OTEL_TRACES_EXPORTER is zipkin"),
    ],
)
def test_what_the_variables_ask_for(monkeypatch, variables, is_wanted, obstacle):
    monkeypatch.setattr(os, "environ", variables)
    assert (collector.is_wanted(), bool(collector.obstacle())) == (is_wanted, bool(obstacle))
    assert obstacle in collector.obstacle()


@pytest.mark.parametrize(
    ("name", "value", "logged"),
    [
        ("OTEL_TRACES_EXPORTER", "none", ""),
        (PROTOCOL, "grpc", f"{PROTOCOL} is grpc"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0", "max_queue_size"),
    ],
)
def test_a_gateway_that_may_not_send_spans_serves_without_them(own_rig, monkeypatch, name, value, logged):
    with Receiver(status=200) as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setenv(name, value)
        own_rig.gateway.ensure()
        graph = own_rig.deploy(builtin("constant", [], [], "Int64", type="Int64", value=7))
        assert request(graph.expose()).json == 7
        own_rig.gateway.shutdown()
    log = "".join(path.read_text() for path in own_rig.home.logs.glob("gateway*.log"))
    assert not receiver.posts and logged in log and bool(log) == bool(logged)
