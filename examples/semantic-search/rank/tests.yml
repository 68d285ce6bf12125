- name: keeps the nearest, best first
  inputs:
    - [[1, 0], [0, 1], [0.6, 0.8], [0.8, 0.6]]
    - [{title: far, text: a}, {title: near, text: b}, {title: nearest, text: c}]
  parameters: {count: 2}
  expect:
    - {title: nearest, text: c, score: 0.8}
    - {title: near, text: b, score: 0.6}
  tolerance: 0.0001
