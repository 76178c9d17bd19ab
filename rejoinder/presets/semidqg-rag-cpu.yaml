# A query producer for your own index, from logs and passages alone, in a few minutes on two cores.
recipe: semidqg
pool_precision: auto
rag: {enabled: true}
search: {backend: bm25}
data: {valid_share: 0.15}
supervised: {epochs: 16, min_steps: 150, max_steps: 1500, batch_size: 32, learning_rate: 5.0e-3, validations: 1}
pseudo_label: {turns: 8000, epochs: 16, min_steps: 150, max_steps: 1500, batch_size: 32, learning_rate: 5.0e-3, validations: 1}
reinforce: {turns: 1600, min_steps: 30, batch_size: 32, learning_rate: 2.0e-2, candidates: 8, update: expectation, validations: 2}
