from io import BytesIO

from PIL import Image

from ppl.worker import config, run


def palette(picture):
    reduced = Image.open(BytesIO(picture)).convert("RGB").quantize(config.count).convert("RGB")
    return ["#" + bytes(colour).hex() for _, colour in sorted(reduced.getcolors(), reverse=True)]


run(palette)
