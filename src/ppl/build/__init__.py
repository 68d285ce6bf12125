"""From a packed component to a checked version, and the state that a node keeps to run it."""
