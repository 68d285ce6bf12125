from io import BytesIO

from PIL import Image, ImageChops, ImageFilter, ImageOps

from ppl.worker import config, run


def sketch(picture):
    grey = Image.open(BytesIO(picture)).convert("L")
    surroundings = grey.filter(ImageFilter.GaussianBlur(config.stroke))
    # A pixel gets as much ink as it is darker than what lies around it.
    ink = ImageOps.autocontrast(ImageChops.subtract(surroundings, grey), cutoff=1)
    result = BytesIO()
    ImageOps.invert(ink).save(result, "PNG")
    return result.getvalue()


run(sketch)
