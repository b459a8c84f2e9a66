"""Using a trained model on files: scores, metrics, recommendations and exports."""
