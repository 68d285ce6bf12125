"""A video file followed through a detector, with PyAV from the package index."""

import json

import pytest

from runtime.rig import open_request

pytestmark = pytest.mark.downloads


def test_the_square_is_followed_and_counted_once_each_time_that_the_video_plays(workspace, follow_readme):
    follow_readme("video-detector")
    url = workspace.person("backend forward yard")["url"]
    events = open_request(f"{url}/events", method="GET").getresponse()
    paths = {}
    for line in events:
        if line.startswith(b"data:") and (seen := json.loads(line[5:])["data"])["x"] is not None:
            paths.setdefault(seen["visitors"], []).append(seen["x"])
        if len(paths) == 3:
            break
    # The watch may have begun in the middle of the first crossing.
    first, second, third = paths
    assert (second, third) == (first + 1, first + 2)
    assert paths[second] == sorted(paths[second]) and paths[second][0] < 48 < paths[second][-1]
