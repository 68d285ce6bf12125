"""The files that users write. Bytes go in and structs come out; nothing here does I/O."""
