# An assistant of 7 billion parameters with LoRA, on one GPU of 80 GB, or on two or more of 48 GB.
preset: agent-cpu
agent: {model: Qwen/Qwen2.5-7B-Instruct, lora_rank: 32, prompt_tokens: 4096, reply_tokens: 256}
supervised: {epochs: 2, max_steps: 2000, batch_size: 16, learning_rate: 2.0e-4, validations: 4}
user_training: {epochs: 2, max_steps: 1000, batch_size: 16, learning_rate: 2.0e-4, validations: 2}
reinforce: {min_steps: 200, max_steps: 200, batch_size: 16, learning_rate: 3.0e-5, validations: 10, returns: {kl: 0.01}}
overlap: {chunk_size: 16}
resources: {micro_batch_tokens: 8192, recompute: true, actors_per_gpu: 2}
