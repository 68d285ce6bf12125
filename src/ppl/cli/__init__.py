"""The `ppl` command: local steps, prompts, and the two surfaces."""
