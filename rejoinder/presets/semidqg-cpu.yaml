# A small T5 on your own data, in under an hour on two cores.
recipe: semidqg
model: google-t5/t5-small
precision: auto
pool_precision: auto
input: {source_tokens: 128, context_tokens: 32, response_tokens: 48, query_tokens: 16}
supervised: {epochs: 2, max_steps: 1000, learning_rate: 5.0e-4}
pseudo_label: {turns: 10000, epochs: 1, learning_rate: 1.0e-4, validations: 2}
reinforce:
  turns: 10000
  max_steps: 120
  learning_rate: 1.0e-4
  candidates: 6
  update: expectation
  reward: {score: sum, response_bonus: 2}
