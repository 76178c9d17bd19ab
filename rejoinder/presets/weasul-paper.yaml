# Appendix A's sizes, with DailyDialog's vocabulary. The paper states no schedule: that is ours.
# Its literal equations do not train, so the reward keeps our baseline and KL anchor (docs/methods.md).
recipe: weasul
precision: auto
pool_precision: auto
keep_better: false
sentence_encoder: sentence-transformers/paraphrase-distilroberta-base-v1
agent:
  start_from: google-bert/bert-base-uncased
  width: 768
  heads: 2
  encoder_layers: 6
  decoder_layers: 6
  closed_vocabulary: true
  vocabulary: 25000
self_play: {samples: 0, turns: 10, common_words: []}
pretrain: {batch_size: 64, learning_rate: 2.0e-4}
supervised: {epochs: 15, batch_size: 64, learning_rate: 2.0e-4, validations: 15, patience: 3, both_speakers: false}
user: {epochs: 15, batch_size: 64, learning_rate: 2.0e-4, validations: 15, patience: 3, from_agent: false}
weak_supervision: {epochs: 10, batch_size: 128, learning_rate: 2.0e-5, validations: 10, patience: 3, select: perplexity, user_ewc: 0.4}
overlap: {chunk_size: 64}
