# A small agent on your own data, in under an hour on two cores.
recipe: weasul
precision: auto
pool_precision: auto
data: {dialogues: 30000}
agent: {temperature: 0.5}
self_play: {share: 0.55}
supervised: {epochs: 5, max_steps: 3000, batch_size: 32, learning_rate: 2.5e-3, optimizer: muon, validations: 5}
user: {epochs: 0.5, max_steps: 500}
weak_supervision:
  max_steps: 120
  validations: 4
  learning_rate: 3.0e-4
  policy_weight: 1.5
  actions: in_context
  corrupted_pairs: true
  returns: {length_neutral: true, score_share: 0.7, specificity: 2}
overlap: {chunk_size: 32}
