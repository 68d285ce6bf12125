from io import BytesIO

from PIL import Image, ImageDraw

from ppl.worker import run

MARGIN = 24
STRIP = 56
LABELS = 16


def poster(picture, colours):
    drawing = Image.open(BytesIO(picture))
    top = drawing.height + 2 * MARGIN
    sheet = Image.new("RGB", (drawing.width + 2 * MARGIN, top + STRIP + LABELS + MARGIN), "#f4efe6")
    sheet.paste(drawing, (MARGIN, MARGIN))
    pen = ImageDraw.Draw(sheet)
    for place, colour in enumerate(colours):
        width = drawing.width / len(colours)
        left = MARGIN + place * width
        pen.rectangle((left, top, left + width, top + STRIP), colour)
        pen.text((left, top + STRIP + 6), colour, "#333333", font_size=13)
    result = BytesIO()
    sheet.save(result, "PNG")
    return result.getvalue()


run(poster)
