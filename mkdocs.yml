site_name: splitgeo
site_description: Spatial cross-validation and resampling for geospatial data.
exclude_docs: |
  *.py
theme:
  name: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
markdown_extensions: [tables, fenced_code, { toc: { permalink: true } }]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Tutorial: index.md
  - Gallery: gallery.md
  - How-to guides:
      - choosing-a-scheme.md
      - cross-validation.md
      - scikit-learn.md
      - model-selection.md
      - data-leakage.md
      - reading.md
      - rasters.md
      - prediction.md
      - totals.md
      - accuracy-assessment.md
      - maps.md
      - saving-splits.md
      - dask.md
      - recipes.md
  - Explanation:
      - blocks-and-buffers.md
      - matching.md
      - map-accuracy.md
      - survey-methods.md
      - applicability.md
      - autocorrelation.md
      - study.md
      - performance.md
      - architecture.md
  - Reference:
      - methods.md
      - command-line.md
      - conventions.md
      - file-format.md
      - datasets.md
      - api.md
      - translating.md
      - references.md
