"""Partitions, sampling units, plans, and the base classes of splitters and blocks."""
