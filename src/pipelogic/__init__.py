"""`pipelogic.worker` is `ppl.worker` under a second name."""
