"""A site's name is read the same from a person, a Host header and a URL."""

import random
from urllib.parse import urlsplit

from ppl.runtime import site_names


def test_a_name_that_may_be_chosen_is_found_again_in_its_host_header():
    draw, accepted = random.Random(20), 0
    for _ in range(5000):
        typed = "".join(draw.choices("abXx019....--_:/ *ü", k=draw.randint(0, 8)))
        if not site_names.fault(host := site_names.tidy(typed)):
            accepted += 1
            assert site_names.of_header(f"{host.upper()}.:443") == urlsplit(f"//{host}:1/").hostname == host
    assert accepted > 200


def test_a_secret_name_is_known_only_by_its_whole_first_label():
    label = site_names.secret_label("key")
    assert site_names.secret_label_in(f"{label}.localhost") == label != site_names.secret_label("other")
    assert not any(map(site_names.secret_label_in, [label, f"a.{label}.com", f"{label}0.com", "site-1.com"]))
