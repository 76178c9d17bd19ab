# The paper's cross-domain setting, WoI → WoW. It states no numbers of epochs: those are ours.
recipe: semidqg
model: google-t5/t5-base
precision: auto
pool_precision: auto
keep_better: false
input: {message_tokens: null}
supervised: {epochs: 10, batch_size: 64, learning_rate: 3.0e-5, warmup: 0, validations: 10}
pseudo_label: {epochs: 3, batch_size: 64, learning_rate: 3.0e-5, warmup: 0, validations: 6, threshold: 1.0}
reinforce: {epochs: 1, batch_size: 64, learning_rate: 3.0e-5, warmup: 0, validations: 6, divide_by_length: false}
overlap: {chunk_size: 32, max_staleness: 2, publish_every: 4}
