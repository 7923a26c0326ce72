"""k-d trees and their compiled nearest-neighbor and radius searches."""
