"""Adapters for users' tables, and readers of their locations, features and strata."""
