"""`read_points`: a file is parsed into a DataFrame, and then its locations are validated.

Text files and workbooks pass through `delimited` or `workbooks` (to `cells`) and `tables` (column
types). `coordinates` selects the location columns, which `location_columns` parses.
"""
