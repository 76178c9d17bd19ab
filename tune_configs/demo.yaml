# Stage 3 on the bundled sample. Stages 1 and 2 are trained once, and all trials share them.
preset: semidqg-demo
keep_better: false
sweep:
  metric: reinforce.valid.f1
space:
  reinforce.reward.kind: [rank, probability]
  reinforce.learning_rate: [2.0e-5, 1.0e-4]
