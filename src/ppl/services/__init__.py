"""The rules and transactions behind each operation. Services return values or raise; they never print."""
