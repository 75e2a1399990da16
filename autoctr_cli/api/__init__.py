"""The code behind `autoctr_cli.fit` and `autoctr_cli.AutoCTRClassifier`, which train a model from Python."""
