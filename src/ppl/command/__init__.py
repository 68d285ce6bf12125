"""The command line as pure functions of the table: parsing, help, schemas and agent output. No I/O."""
