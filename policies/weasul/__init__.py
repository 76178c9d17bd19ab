"""WeaSuL's own model, its way of exploring, and EWC."""
