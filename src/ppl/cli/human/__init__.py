"""The human surface. Rich is imported here and nowhere else."""
