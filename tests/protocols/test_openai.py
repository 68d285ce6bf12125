"""OpenAI's API, through its own client, which is told to check every reply against its models."""

import json

import openai
import pytest

from protocols.conftest import REPEAT


@pytest.fixture(scope="module")
def client(site):
    with openai.OpenAI(api_key="unused", base_url=site.url("none"), _strict_response_validation=True) as base:
        yield lambda name, **options: base.with_options(**{"base_url": f"{site.url(name)}/v1", **options})


def ask(client, content="hi", **settings):
    settings.setdefault("messages", [{"role": "user", "content": content}])
    return client.chat.completions.create(model="any", **settings)


def refusal(action, *arguments, **options):
    with pytest.raises(openai.APIError) as caught:
        action(*arguments, **options)
    return caught.value


def test_a_chat_is_answered_whole_or_streamed_whether_or_not_the_graph_streams(client):
    text = 'é "quoted"\nand \\'
    whole = ask(client("plain_chat"), text)
    assert (whole.model, whole.choices[0].finish_reason) == ("plain_chat", "stop")
    assert whole.choices[0].message.content == text
    assert [chunk.choices[0].delta.content for chunk in ask(client("plain_chat"), text, stream=True)] == [
        text,
        None,
    ]
    messages = [{"role": "user", "content": text}]
    with client("chat").chat.completions.stream(model="any", messages=messages) as stream:
        assert sum(event.type == "content.delta" for event in stream) == 2
        joined = stream.get_final_completion().choices[0]
    assert (joined.message.role, joined.finish_reason) == ("assistant", "stop")
    assert joined.message.content == ask(client("chat"), text).choices[0].message.content
    assert json.loads(joined.message.content) == {"messages": messages, "seed": None}


def test_the_graph_gets_the_settings_that_it_declares(client):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    messages = [{"role": "developer", "content": parts, "name": "x"}, {"role": "assistant", "content": None}]
    reply = ask(
        client("chat"), messages=messages, max_completion_tokens=5, stop=".", seed=2**60, temperature=1
    )
    assert json.loads(reply.choices[0].message.content) == {
        "messages": [{"role": "system", "content": "a\nb"}, {"role": "assistant", "content": ""}],
        "max_tokens": 5,
        "stop": ["."],
        "seed": 2**60,
    }


def test_a_null_does_not_hide_the_other_name_of_a_setting(client):
    reply = ask(client("chat"), max_tokens=None, max_completion_tokens=5)
    assert json.loads(reply.choices[0].message.content)["max_tokens"] == 5


def test_calls_of_one_trace_have_ids_of_their_own(client):
    traced = client("plain_chat", default_headers={"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})
    first, second = ask(traced), ask(traced)
    assert first.id != second.id and first._request_id == second._request_id == "a" * 32
    assert len({chunk.id for chunk in ask(traced, stream=True)}) == 1


@pytest.mark.parametrize(("message", "kept"), [("Map<String>", {}), ("Map<t>", {"tool_calls": []})])
def test_messages_may_be_plain_dicts(site, client, message, kept):
    graph = site.rig.deploy(site.rig.vertex(REPEAT, takes=f"[{message}]", gives="String", streaming=True))
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "a"}], "name": "x"},
        {"role": "assistant", "content": None, "refusal": None, "tool_calls": []},
    ]
    with site.also(graph.route("dicts-key")):
        assert json.loads(ask(client("dicts"), messages=messages).choices[0].message.content) == [
            {"role": "system", "content": "a", "name": "x"},
            {"role": "assistant", "content": "", **kept},
        ]


@pytest.mark.parametrize(
    ("settings", "param"),
    [
        ({"n": 2}, "n"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"messages": []}, "messages"),
        ({"messages": "hi"}, "messages"),
        ({"content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}, "messages"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"max_tokens": "many", "stream": True}, "max_tokens"),
    ],
)
def test_what_cannot_be_honoured_is_a_bad_request(client, settings, param):
    error = refusal(ask, client("chat"), **settings)
    assert (type(error), error.type, error.param) == (openai.BadRequestError, "invalid_request_error", param)


def test_a_failure_reaches_the_client_and_is_not_run_again(site, client):
    before = site.calls("chat")
    assert refusal(ask, client("chat"), "early").status_code == 500
    assert site.calls("chat") == before + 1
    stream = ask(client("chat"), "late", stream=True)
    assert next(stream).choices[0].delta.content == '{"mes'
    assert "AssertionError" in refusal(next, stream).message


@pytest.mark.parametrize("name", ["measure", "measure_all"])
def test_embeddings_keep_their_order_as_floats_and_in_base64(client, name):
    create, texts = client(name).embeddings.create, ["a" * size for size in range(1, 70)]
    floats = create(model="any", input=texts, encoding_format="float").data
    assert [(each.index, each.embedding[0]) for each in floats] == [(size - 1, size) for size in range(1, 70)]
    # Left to itself the client asks for base64, which its own models do not allow for.
    lenient = openai.OpenAI(
        api_key="unused", base_url=client(name).base_url, http_client=client(name)._client
    )
    assert lenient.embeddings.create(model="any", input="abcd").data[0].embedding == floats[3].embedding
    assert "Token ids" in refusal(create, model="any", input=[[1, 2]]).message
    assert refusal(create, model="any", input=[]).param == "input"
    assert refusal(create, model="any", input="a", dimensions=9).param == "dimensions"
    assert refusal(create, model="any", input=["a", ""]).code == "component_error"


def test_a_graph_that_does_not_fit_says_which_would(client):
    chat = refusal(ask, client("measure")).body["message"]
    assert "measure takes String and gives Embedding" in chat and "[{role: String, content: String}]" in chat
    assert (
        "from String to Embedding"
        in refusal(client("story").embeddings.create, model="any", input="a").message
    )


def test_the_backend_is_the_one_model_at_each_form_of_its_url(site, client):
    by_header = client("", base_url=site.rig.gateway.url("v1"), api_key="plain_chat-key")
    by_role = client("", base_url=site.rig.gateway.url("app", "application") + "api/talk/v1")
    for each in (client("plain_chat"), by_header, by_role):
        assert [model.id for model in each.models.list()] == [each.models.retrieve("plain_chat").id]
        assert ask(each).choices[0].message.content == "hi"
    assert type(refusal(by_header.models.retrieve, "other")) is openai.NotFoundError
    assert "serves chat/completions" in refusal(by_header.responses.create, model="any", input="a").message
    wrong = refusal(ask, client("wrong"))
    assert (wrong.status_code, wrong.type, wrong.code) == (404, "invalid_request_error", "not_found")
