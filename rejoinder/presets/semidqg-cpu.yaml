# A small T5 on your own data, in under an hour on two cores.
recipe: semidqg
model: google-t5/t5-small
precision: auto
pool_precision: auto
data: {unlabeled_in_train: true}
input: {source_tokens: null, context_tokens: 24, response_tokens: null, query_tokens: null}
supervised: {epochs: 1, min_steps: 60, max_steps: 1000, learning_rate: 3.0e-4}
pseudo_label: {turns: 4000, epochs: 2, max_steps: 150, learning_rate: 2.0e-4, validations: 2, threshold: 0, train_ra: false}
reinforce:
  turns: 10000
  max_steps: 200
  learning_rate: 1.5e-4
  candidates: 4
  proposals: 1
  update: expectation
  reward: {score: sum, response_bonus: 1, token_bonus: 0.5}
