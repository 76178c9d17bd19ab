# A small pretrained assistant, with LoRA, on a few CPU cores.
preset: agent
precision: auto
pool_precision: auto
agent: {model: HuggingFaceTB/SmolLM2-135M-Instruct, lora_rank: 16, prompt_tokens: 2048, reply_tokens: 96, temperature: 1.0}
supervised: {epochs: 1, min_steps: 20, max_steps: 200, batch_size: 4, learning_rate: 1.5e-3, validations: 1}
user_training: {epochs: 1, min_steps: 20, max_steps: 100, batch_size: 4, learning_rate: 1.5e-3, validations: 1}
reinforce:
  min_steps: 40
  max_steps: 40
  batch_size: 4
  episodes: 8
  learning_rate: 1.5e-4
  validations: 4
  returns: {discount: 1.0, kl: 0}
overlap: {chunk_size: 4}
resources: {micro_batch_tokens: 2048}
