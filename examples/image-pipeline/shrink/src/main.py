from io import BytesIO

from PIL import Image, ImageOps

from ppl.worker import config, run


def shrink(photo):
    picture = Image.open(BytesIO(photo))
    picture.thumbnail((config.longest_side, config.longest_side))
    upright = ImageOps.exif_transpose(picture).convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
    result = BytesIO()
    on_white.convert("RGB").save(result, "PNG")
    return result.getvalue()


run(shrink)
