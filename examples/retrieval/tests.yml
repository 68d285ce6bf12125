- name: a stranger cannot write
  parameters: {EDITOR_TOKEN: for-tests}
  input: {method: PUT, path: /documents/returns, body: {text: Keep it.}}
  expect: {status: 401}
- name: an editor can
  parameters: {EDITOR_TOKEN: for-tests}
  input:
    method: PUT
    path: /documents/returns
    headers: {Authorization: Bearer for-tests}
    body: {text: Keep it.}
  expect: {status: 204}
- name: a question is not query syntax
  parameters: {EDITOR_TOKEN: for-tests}
  input: {path: "/search?q=NOT+%22(%00"}
  expect: {body: []}
