"""Writes yard.y4m: two seconds of grey video, in which a bright square crosses from left to right."""

WIDTH, HEIGHT, SIDE = 96, 48, 12

with open("yard.y4m", "wb") as video:
    video.write(f"YUV4MPEG2 W{WIDTH} H{HEIGHT} F20:1 Ip Cmono\n".encode())
    for number in range(40):
        left = 4 * number - 32
        pixels = (
            220 if left <= x < left + SIDE and 18 <= y < 18 + SIDE else 60
            for y in range(HEIGHT)
            for x in range(WIDTH)
        )
        video.write(b"FRAME\n" + bytes(pixels))
