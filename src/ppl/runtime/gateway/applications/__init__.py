"""Applications: their static files, and the paths at which their pages reach backends."""
