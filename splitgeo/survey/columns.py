"""The plain columns in which a sample carries its design through CSV, Excel and QGIS."""

#: An integer from 1, in the sample's random row order.
SAMPLE_ID = "sample_id"
#: The stratum's label. An unstratified sample has the single stratum `SINGLE_STRATUM`.
STRATUM = "stratum"
#: The stratum's area in hectares on the ellipsoid, or its row count for a table of points.
STRATUM_AREA = "stratum_area"
#: The number of units drawn in the stratum, by which deleted rows are detected.
STRATUM_SAMPLE_SIZE = "stratum_sample_size"
#: The number of units drawn in all strata, by which a deleted stratum is detected.
TOTAL_SAMPLE_SIZE = "total_sample_size"
#: The probability that the unit is drawn. It is 0 for a point in a continuous area.
INCLUSION_PROBABILITY = "inclusion_probability"
#: The part of `STRATUM_AREA` that the unit represents: its size over its inclusion probability.
DESIGN_WEIGHT = "design_weight"
#: "pivotal", "random" or "systematic", which selects the variance estimator.
SAMPLING_METHOD = "sampling_method"
#: "ha" or "rows": the unit of `STRATUM_AREA` and `DESIGN_WEIGHT`.
AREA_UNIT = "area_unit"

DESIGN_COLUMNS = (
    SAMPLE_ID,
    STRATUM,
    STRATUM_AREA,
    STRATUM_SAMPLE_SIZE,
    TOTAL_SAMPLE_SIZE,
    INCLUSION_PROBABILITY,
    DESIGN_WEIGHT,
    SAMPLING_METHOD,
    AREA_UNIT,
)
SINGLE_STRATUM = "all"
