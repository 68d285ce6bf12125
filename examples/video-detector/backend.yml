name: yard
description: Counts those who cross the yard.
continuous: {overflow: drop_oldest}
vertices:
  camera:
    component: app.py:Camera
    files: {video: ./yard.y4m}
  detector: app.py:Detector
edges:
  - camera -> detector -> output
