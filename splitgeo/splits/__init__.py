"""The public results, Split and Splits, and the functions that create them."""
