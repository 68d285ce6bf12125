import re

from ppl.worker import run

WORDS = {
    "support": {"password", "login", "crash"},
    "billing": {"refund", "invoice", "charged"},
    "shipping": {"parcel", "delivery", "tracking"},
}


def process(ticket):
    words = set(re.findall(r"\w+", ticket.lower()))
    return max(WORDS, key=lambda team: len(words & WORDS[team]))


run(process)
