# A pretrained assistant with LoRA, on one GPU or more. Name a larger one with agent.model.
preset: agent-cpu
agent: {model: HuggingFaceTB/SmolLM2-1.7B-Instruct, lora_rank: 32, prompt_tokens: 4096, reply_tokens: 256}
supervised: {epochs: 2, max_steps: 2000, batch_size: 16, learning_rate: 2.0e-4, validations: 4}
user_training: {epochs: 2, max_steps: 1000, batch_size: 16, learning_rate: 2.0e-4, validations: 2}
reinforce: {min_steps: 200, max_steps: 200, batch_size: 16, learning_rate: 3.0e-5, validations: 10, returns: {kl: 0.01}}
overlap: {chunk_size: 16}
resources: {micro_batch_tokens: 8192, recompute: true}
