name: posters
description: Draws a photo in pencil, above a strip of its main colours.
vertices:
  shrink: {component: ./shrink, parameters: {longest_side: 480}}
  sketch: ./sketch
  palette: ./palette
  poster: ./poster
edges:
  - input -> shrink
  - shrink -> sketch -> poster
  - shrink -> palette -> poster.1
  - poster -> output
