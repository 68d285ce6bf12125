# stripes.png is three parts red and one part blue.
- name: puts the commonest colour first
  input: {file: stripes.png}
  expect: ["#ff0000", "#0000ff"]
- name: blends what it must
  input: {file: stripes.png}
  parameters: {count: 1}
  expect: ["#bf0040"]
