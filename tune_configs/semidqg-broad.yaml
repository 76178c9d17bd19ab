# All of Stages 2 and 3 that matters. Stage 1 is trained once.
preset: semidqg-cpu
sweep: {metric: reinforce.valid.f1, search: optuna, trials: 32, asha: true}
space:
  pseudo_label.threshold: [0, 0.3, 1.0]
  reinforce.proposals: [0, 1, 3]
  reinforce.learning_rate: {low: 1.0e-5, high: 3.0e-4, log: true}
  reinforce.candidates: {low: 3, high: 15}
  reinforce.update: [drawn, expectation]
  reinforce.reward.kind: [rank, probability]
  reinforce.reward.score: [mean, sum]
  reinforce.reward.response_bonus: {low: 0.0, high: 8.0}
  reinforce.reward.token_bonus: {low: 0.0, high: 1.5}
