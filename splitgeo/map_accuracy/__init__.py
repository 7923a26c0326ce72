"""Estimating a model's score over a prediction domain."""
