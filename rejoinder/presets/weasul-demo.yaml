# The bundled sample, in about a minute on two cores.
preset: weasul-cpu
data:
  train: sample:chat_train
  valid: sample:chat_valid
  test: sample:chat_test
agent: {width: 128, encoder_layers: 1, decoder_layers: 2, vocabulary: 1280, reply_tokens: 20, dropout: 0.2, temperature: 0.4}
self_play: {turns: 3, share: 0.5}
supervised: {epochs: 20, max_steps: 6000, batch_size: 16, learning_rate: 3.0e-3, optimizer: adam, validations: 4}
user: {epochs: 2, learning_rate: 5.0e-4}
weak_supervision:
  epochs: 2
  batch_size: 16
  policy_weight: 1
  estimator_warmup: 4
  returns: {score_share: 0, specificity: 0}
overlap: {chunk_size: 8}
