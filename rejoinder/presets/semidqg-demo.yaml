# The bundled sample, in about a minute on two cores.
preset: semidqg-cpu
data:
  train: sample:queries_train
  unlabeled: sample:queries_unlabeled
  valid: sample:queries_valid
  test: sample:queries_test
input: {source_tokens: 64}
supervised: {epochs: 3, min_steps: 0, learning_rate: 5.0e-4, batch_size: 8, validations: 1}
pseudo_label: {epochs: 1, batch_size: 8, validations: 1}
reinforce: {batch_size: 16, candidates: 4, validations: 2}
overlap: {chunk_size: 8}
