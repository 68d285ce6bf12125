- name: measures the angle and not the length
  input: [[1, 0], [3, 3], [0, 2]]
  expect: [[1, 0.707, 0], [0.707, 1, 0.707], [0, 0.707, 1]]
- name: takes an empty list
  input: []
  expect: []
