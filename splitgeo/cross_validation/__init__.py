"""Cross-validation of one model: input validation, fitting, scorers and nested inner folds."""
