# T5-base on one or more GPUs. The method is semidqg-cpu's. The sizes have not been tuned on a GPU.
preset: semidqg-cpu
model: google-t5/t5-base
input: {source_tokens: 256, context_tokens: 48, response_tokens: 64}
supervised: {epochs: 4, max_steps: null, batch_size: 32, learning_rate: 2.0e-4, validations: 4}
pseudo_label: {turns: 200000, epochs: 1, max_steps: null, batch_size: 64, learning_rate: 5.0e-5, validations: 4}
reinforce: {turns: 200000, max_steps: null, batch_size: 128, learning_rate: 3.0e-5, candidates: 10, validations: 8}
overlap: {chunk_size: 64, max_staleness: 2, publish_every: 4}
