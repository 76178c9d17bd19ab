"""The methods, from settings to a trained model, and the trained models in use."""
