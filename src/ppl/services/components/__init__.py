"""Components, their versions, and trial runs of a folder."""
