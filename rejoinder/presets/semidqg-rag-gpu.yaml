# More logs and a larger memory, on one or more GPUs. The sizes have not been tuned on a GPU.
preset: semidqg-rag-cpu
rag: {memory: 50000}
supervised: {max_steps: 3000, batch_size: 128, validations: 3}
pseudo_label: {turns: 60000, max_steps: 3000, batch_size: 128, validations: 3}
reinforce: {turns: 20000, batch_size: 128, validations: 4}
overlap: {chunk_size: 64}
