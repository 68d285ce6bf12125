"""Backend graphs: edits, type inference, validation and diffs. No I/O."""
