"""The image pipeline, judged by its pixels."""

from io import BytesIO

import pytest
from PIL import ExifTags, Image

from harness import post

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def url(workspace, follow_readme):
    follow_readme("image-pipeline")
    return workspace.person("backend forward posters")["url"]


def poster_of(url, photo, **options):
    sent = BytesIO()
    photo.save(sent, "PNG", **options)
    status, body = post(url, sent.getvalue(), headers={"Content-Type": "image/png", "Accept": "image/png"})
    assert status == 200, body
    return Image.open(BytesIO(body))


def test_the_readme_makes_a_poster(url, examples):
    with Image.open(examples / "image-pipeline/poster.png") as poster:
        assert (poster.format, poster.size) == ("PNG", (528, 464))


def test_the_poster_joins_both_branches(url):
    photo = Image.new("RGB", (400, 200), "yellow")
    photo.paste("blue", (300, 0, 400, 200))
    poster = poster_of(url, photo)
    flat, edge = poster.getpixel((100, 100)), poster.getpixel((24 + 300, 100))
    assert (flat, edge) == ((255, 255, 255), (0, 0, 0))
    assert [poster.getpixel((x, 270)) for x in (100, 350)] == [(255, 255, 0), (0, 0, 255)]


def test_a_photo_taken_sideways_comes_back_upright(url):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert poster_of(url, Image.new("RGB", (960, 400)), exif=exif).size == (200 + 48, 480 + 144)
