"""Measures Belljar beside its peers. Run it with scripts/bench."""
