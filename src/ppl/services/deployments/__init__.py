"""From a graph to running workers, and reaching them."""
