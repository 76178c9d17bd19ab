"""WeaSuL's quality modules and reward estimator."""
