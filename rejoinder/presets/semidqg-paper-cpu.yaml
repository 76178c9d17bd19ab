# The paper's method, at semidqg-titles-cpu's sizes and with its Stage 1. α is the best positive one on validation.
preset: semidqg-titles-cpu
keep_better: false
try_base_forms: false
pseudo_label: {threshold: 0.3, train_ra: true}
reinforce:
  max_steps: 75
  learning_rate: 5.0e-5
  candidates: 10
  proposals: 0
  update: drawn
  divide_by_length: false
  reward: {score: mean, response_bonus: 0, opening_bonus: 0, dialogue_bonus: 0, token_bonus: 0}
