- name: a refund goes to billing
  input: I want a refund
  expect: billing
