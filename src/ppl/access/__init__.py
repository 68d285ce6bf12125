"""Who may do what: profiles, roles and seals. No I/O."""
