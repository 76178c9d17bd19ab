# WeaSuL's Appendix A: Δ. Each Δ trains its own modules, so rewards cannot be compared across trials. Perplexity can.
preset: weasul-cpu
keep_better: false
weak_supervision: {select: perplexity}
sweep:
  metric: weak_supervision.valid.perplexity
space:
  quality.margin: {low: 0.4, high: 0.7, step: 0.02}
