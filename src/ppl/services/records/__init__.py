"""Rules about records that need only a transaction, so that background work shares them with requests."""
