"""The outbound proxy, through which builds and workers reach other hosts without holding credentials."""
