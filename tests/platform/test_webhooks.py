"""What webhooks post, how it is signed and retried, and who may know their URLs."""

import contextlib
import random
import re
import socket

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from harness import Workspace, eventually, is_alive
from ppl.services import webhooks
from ppl.services.records import events
from ppl.services.records.events import quoted
from receiver import Receiver
from scenes import chain_file, publish

pytestmark = [pytest.mark.in_process, pytest.mark.slow]


@pytest.fixture
def hook(workspace):
    """Makes a webhook with a receiver of its own, for the length of a test."""
    with contextlib.ExitStack() as stack:

        def make(*flags, **behaviour):
            receiver = stack.enter_context(Receiver(**behaviour))
            created = workspace.person("webhook", "create", receiver.url, "--yes", *flags)
            stack.callback(workspace.person, "webhook", "delete", created["id"], "--yes")
            return created, receiver

        yield make


def propose(workspace, reason="Needed", *flags):
    name = f"r{random.getrandbits(32)}"
    return workspace.agent()(
        "proposal", "create", "--reason", reason, *flags, "--", "runtime", "create", name
    )


def deliveries(workspace, webhook):
    return workspace.person("webhook", "get", webhook["id"])["deliveries"]


def settled(workspace, webhook):
    eventually(lambda: all(each["status"] != "pending" for each in deliveries(workspace, webhook)))
    return deliveries(workspace, webhook)


def test_a_post_is_signed_with_the_secret_that_was_shown_once(workspace, hook):
    (created, receiver), (other, _) = hook(), hook()
    proposal = propose(workspace, "Prüfung 通过")
    post = receiver.wait_for("proposal.filed", proposal["id"])
    message = Webhook(created["secret"]).verify(post.body, post.headers)
    assert message["data"]["reason"] == "Prüfung 通过"
    assert message["text"] == (
        f"An agent of `admin` proposes `{proposal['name']}`: `Prüfung 通过`\n{proposal['review_url']}"
    )
    with pytest.raises(WebhookVerificationError):
        Webhook(other["secret"]).verify(post.body, post.headers)
    [delivery] = settled(workspace, created)
    assert (delivery["id"], delivery["status"]) == (post.headers["webhook-id"], "delivered")


def test_each_way_that_a_proposal_ends_is_posted_once(workspace, hook):
    person, agent = workspace.person, workspace.agent()
    created, receiver = hook()
    ended = {status: propose(workspace)["id"] for status in ("rejected", "withdrawn")}
    publish(agent, "rivals")
    for status in ("approved", "stale"):
        ended[status] = agent("proposal create --reason Ready -- component promote rivals")["id"]
    person("proposal", "reject", ended["rejected"], "--reason", "Not now", "--yes")
    agent("proposal", "withdraw", ended["withdrawn"])
    person("proposal", "approve", ended["approved"], "--yes")
    settled(workspace, created)
    for status, proposal_id in ended.items():
        told = [(post.json["type"], post.json["data"]["status"]) for post in receiver.about(proposal_id)]
        assert told == [("proposal.filed", "pending"), ("proposal.decided", status)]
    assert "was rejected by `admin`: `Not now`" in receiver.about(ended["rejected"])[1].json["text"]


def test_a_failed_deploy_is_posted_without_what_its_code_said(workspace, hook):
    person, agent = workspace.person, workspace.agent()
    created, receiver = hook()
    person("runtime create production --protected --yes")
    publish(agent, "broken", "raise KeyError('private')\ndef process(value):\n    return value")
    agent("backend", "apply", chain_file(workspace, "doomed", "broken"))
    proposal = agent("proposal create --reason Go -- backend deploy doomed --runtime production")
    assert person.fails("proposal", "approve", proposal["id"], "--yes")["code"] == "deploy_failed"
    settled(workspace, created)
    messages = [post.json for post in receiver.posts]
    assert [each["type"] for each in messages] == ["proposal.filed", "deployment.failed", "proposal.decided"]
    assert (messages[1]["data"]["name"], messages[2]["data"]["status"]) == ("doomed@production", "failed")
    assert "private" not in str(messages)


def test_only_the_teams_real_and_chosen_events_are_posted(workspace, hook):
    workspace.person("team create other --yes")
    everything, elsewhere, chosen = (
        hook()[0],
        hook("--team", "other")[0],
        hook("--event", "proposal.decided")[0],
    )
    propose(workspace, "Only a try", "--dry-run")
    proposal = propose(workspace)
    workspace.person("proposal", "approve", proposal["id"], "--dry-run")
    assert [each["event"] for each in deliveries(workspace, everything)] == ["proposal.filed"]
    assert deliveries(workspace, elsewhere) == deliveries(workspace, chosen) == []
    assert workspace.person.fails("team delete other --yes")["code"] == "in_use"


def test_a_message_is_retried_a_bounded_number_of_times_and_no_redirect_is_followed(
    workspace, hook, monkeypatch
):
    monkeypatch.setattr(webhooks, "RETRY_SECONDS", (0, 0))
    with Receiver() as destination:
        created, receiver = hook(status=307, headers={"location": destination.url})
        propose(workspace)
        [delivery] = settled(workspace, created)
        assert destination.posts == []
    assert (delivery["status"], delivery["attempts"]) == ("failed", 3)
    assert delivery["outcome"] == "HTTP 307 (redirects are not followed)"
    assert [post.headers["webhook-id"] for post in receiver.posts] == [delivery["id"]] * 3
    assert workspace.agent()("webhook", "get", created["id"])["status"] == "failing"
    receiver.status = 200
    propose(workspace)
    assert settled(workspace, created)[0]["status"] == "delivered"
    assert workspace.agent()("webhook", "get", created["id"])["status"] == "active"


def test_a_slow_receiver_delays_nothing_else_and_its_outbox_is_bounded(workspace, hook, monkeypatch):
    monkeypatch.setattr(webhooks, "ATTEMPT_SECONDS", 600)
    monkeypatch.setattr(events, "KEPT_DELIVERIES", 2)
    (slow, stuck), (_, quick) = hook(trickles=True), hook()
    for _ in range(3):
        quick.wait_for("proposal.filed", propose(workspace)["id"])
        eventually(lambda: stuck.posts)
    assert len(stuck.posts) == 1
    assert [each["status"] for each in deliveries(workspace, slow)] == ["pending"] * 2


def test_a_reply_that_never_ends_is_given_up(workspace, hook, monkeypatch):
    monkeypatch.setattr(webhooks, "ATTEMPT_SECONDS", 0.3)
    monkeypatch.setattr(webhooks, "RETRY_SECONDS", ())
    created, _ = hook(trickles=True)
    propose(workspace)
    assert settled(workspace, created)[0]["outcome"] == "no answer within 0.3 s"


def test_neither_the_url_nor_the_secret_can_be_read_back(workspace, monkeypatch):
    monkeypatch.setattr(webhooks, "RETRY_SECONDS", ())
    person, agent = workspace.person, workspace.agent()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        created = person("webhook", "create", f"http://me:password1@{host}/hooks/abracadabra", "--yes")
        propose(workspace)
        assert settled(workspace, created)[0]["outcome"].startswith("no connection")
        for url in (
            "ftp://{}/abracadabra",
            "{}/abracadabra",
            "http:///abracadabra",
            "http://{}/abracadabra\nx",
        ):
            assert person.fails("webhook", "create", url.format(host), "--yes")["code"] == "invalid"
        reads = ("webhook list", f"webhook get {created['id']}", "audit list --limit 1000")
        by_agent, by_person = (str([actor(read) for read in reads]) for actor in (agent, person))
        person("webhook", "delete", created["id"], "--yes")
    assert host in by_person and host not in by_agent
    stored = b"".join(
        path.read_bytes() for path in workspace.home.glob("**/*") if path.suffix in (".db", ".log")
    )
    for private in ("abracadabra", "password1", created["secret"].removeprefix("whsec_")):
        assert private not in by_agent + by_person and private.encode() not in stored


def test_an_agents_words_cannot_ping_link_or_leave_their_quotes():
    pieces = [
        *("<!channel>", "<@U1>", "@everyone", "#general", "&lt;", "`", "```", "\\", "\n", "\u2028", "\u202e"),
        *(
            "https://a.example",
            "a.example",
            "a。example",
            "<https://a.example|b>",
            "[b](c)",
            "mailto:a",
            " ",
            "a",
        ),
    ]
    chance = random.Random(1)
    for _ in range(500):
        text = quoted("".join(chance.choices(pieces, k=chance.randrange(80))))
        assert text.isprintable() and len(text) <= 302
        assert re.fullmatch(r"`[^`<>@#&\[\]\\]+`", text) and not re.search(r"[.。:]\S", text[:-1])
    assert quoted("Fix 2 bugs: max, min. Done.") == "`Fix 2 bugs: max, min. Done.`"


def test_the_outbox_outlives_the_server_which_stays_while_it_is_needed(tmp_path):
    with Workspace(tmp_path, PPL_IDLE_SECONDS="1") as own, Receiver(status=503) as receiver:
        own.login()
        own.person("webhook", "create", receiver.url, "--yes")
        proposal = own.person("proposal create --reason Needed -- runtime create later")
        first = receiver.wait_for("proposal.filed", proposal["id"])
        own.close()
        receiver.status, refused = 200, len(receiver.posts)
        pid = own.person("server start")["pid"]
        assert eventually(lambda: receiver.posts[refused:])[0].body == first.body
        with pytest.raises(AssertionError, match="never happened"):
            eventually(lambda: not is_alive(pid), seconds=2)
        own.person("proposal", "withdraw", proposal["id"])
        eventually(lambda: not is_alive(pid))
        assert receiver.posts[-1].json["type"] == "proposal.decided"
