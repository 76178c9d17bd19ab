# A chat model of 7 billion parameters with LoRA, on one GPU of 80 GB, or on two or more of 48 GB.
preset: weasul-lora-cpu
starters: 500
data: {dialogues: 200000, measured_dialogues: 500}
agent: {model: Qwen/Qwen2.5-7B-Instruct, lora_rank: 32, prompt_tokens: 2048, reply_tokens: 128}
self_play: {turns: 5, candidates: 4}
modules: {batch_size: 64}
supervised: {max_steps: 1000, batch_size: 32, learning_rate: 2.0e-4, validations: 4}
user: {max_steps: 300, batch_size: 32, learning_rate: 1.0e-4}
weak_supervision:
  max_steps: 200
  batch_size: 32
  learning_rate: 3.0e-5
  estimator_warmup: 10
  validations: 5
  returns: {kl: 0.05, specificity: 2}
overlap: {chunk_size: 16}
resources: {micro_batch_tokens: 8192, recompute: true, actors_per_gpu: 2}
