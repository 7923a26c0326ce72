"""Splitting methods, which assign units to training and test subsets without using geometry."""
