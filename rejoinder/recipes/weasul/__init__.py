"""WeaSuL: Weakly Supervised Dialogue Policy Learning."""
