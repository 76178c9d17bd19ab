# A larger built-in agent, from scratch, on one or more GPUs. The method is weasul-cpu's. The sizes have not been tuned on a GPU.
preset: weasul-cpu
data: {dialogues: 200000}
agent: {width: 512, heads: 8, encoder_layers: 4, decoder_layers: 6, vocabulary: 8192, dropout: 0.2}
self_play: {share: 1}
supervised: {epochs: 15, max_steps: null, batch_size: 64, learning_rate: 5.0e-4, validations: 15, patience: 3}
user: {epochs: 1, max_steps: null, batch_size: 64, learning_rate: 1.0e-4}
weak_supervision: {epochs: 10, max_steps: 1000, batch_size: 256, validations: 10}
overlap: {chunk_size: 128}
