# The weak-supervision stage. The supervised stage is trained once, so all trials have the same yardstick.
preset: weasul-cpu
sweep: {metric: weak_supervision.valid.reward, search: optuna, trials: 32, asha: true}
space:
  weak_supervision.learning_rate: {low: 2.0e-5, high: 5.0e-4, log: true}
  weak_supervision.policy_weight: {low: 0.3, high: 10.0, log: true}
  weak_supervision.returns.kl: {low: 0.005, high: 0.2, log: true}
  weak_supervision.returns.discount: [0.5, 0.9, 0.99]
  self_play.samples: [0, 4, 8]
  self_play.blocking: [0.0, 0.5]
