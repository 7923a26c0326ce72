"""How near each estimate comes to the true error, on real and simulated surfaces."""
