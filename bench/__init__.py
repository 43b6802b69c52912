"""Measures Cloche beside its peers. Run it with scripts/bench; docs/performance.md explains the method."""
