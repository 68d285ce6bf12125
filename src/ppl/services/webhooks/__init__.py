"""Managing webhooks, and posting what `common/events.py` has put in their outbox."""
