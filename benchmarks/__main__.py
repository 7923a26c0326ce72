"""Run every benchmark, or those named: python -m benchmarks headline shapes"""

import importlib
import sys
import warnings

SUITES = {
    "spatial": ["headline", "shapes", "buffers", "outlines", "blocks", "scale"],
    "folds": ["folds", "thinning"],
    "features": ["dissimilarity", "feature_shapes", "nndm"],
    "evaluation": ["diagnostics", "first_prediction", "feature_scaling"],
    "rasters": ["extraction", "novelty", "maps", "huge_map"],
    "interfaces": ["results", "processes"],
}

warnings.simplefilter("ignore")  # Some cases are extreme on purpose, and the peers say so too.
known = [name for names in SUITES.values() for name in names]
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"No benchmark is called {', '.join(unknown)}. Choose from {', '.join(known)}.")
for module, names in SUITES.items():
    for name in names:
        if name in (sys.argv[1:] or known):
            getattr(importlib.import_module(f"benchmarks.{module}"), f"benchmark_{name}")()
