"""A backend with cases on which to score it."""

import json

# On the numbers 1 to 20, whose right answer is their double.
RIGHT, HALF_WRONG = "value * 2", "value * 2 if value > 10 else 0"
DOUBLES = [(number, 2 * number) for number in range(1, 21)]


def cases_file(workspace, name, cases=DOUBLES):
    lines = (json.dumps({"input": given, "expect": expect}) + "\n" for given, expect in cases)
    return workspace.write(f"{name}.jsonl", "".join(lines))


def add_eval(actor, name, backend, *flags, cases=DOUBLES):
    data = cases_file(actor.workspace, name, cases)
    return actor("eval", "create", name, "--backend", backend, "--data", data, *flags)


def scores(actor, proposal_id):
    """By name, once they have all ended."""
    waited = actor("proposal", "wait", proposal_id, "--evals")
    assert waited["verdict"]["sentence"]
    return {each["name"]: each for each in waited["evals"]}
