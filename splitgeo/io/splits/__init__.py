"""Split files: the data, the columns that encode the splits, and JSON metadata.

`writing` and `reading` are the entry points. `serialization` and `deserialization` convert a
`SplitState` to columns and metadata and back, and `file_formats` stores those. The metadata keys,
column names and values are a frozen format.
"""
