"""The type language: parsing, unification and value checks. No I/O."""
