# An assistant's reinforcement learning. The supervised stage is trained once, and all trials start from it.
# For your own task, put your own file of settings in the place of the preset.
preset: agent-demo
sweep: {metric: reinforce.valid.reward, search: optuna, trials: 16, asha: true}
space:
  reinforce.learning_rate: {low: 3.0e-5, high: 6.0e-4, log: true}
  reinforce.episodes: [4, 8]
  reinforce.returns.discount: [0.9, 1.0]
  reinforce.returns.kl: [0.0, 0.02]
