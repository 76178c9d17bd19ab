# A small pretrained chat model as the agent and the user, with LoRA, on a few CPU cores.
preset: weasul-cpu
starters: 200
data: {dialogues: 4000, measured_dialogues: 40}
agent: {model: HuggingFaceTB/SmolLM2-135M-Instruct, lora_rank: 16, prompt_tokens: 384, reply_tokens: 28, temperature: 0.7}
self_play: {turns: 2, candidates: 2, samples: 4, share: 1}
supervised: {epochs: 1, max_steps: 30, batch_size: 8, learning_rate: 1.0e-3, optimizer: adam, validations: 1}
user: {max_steps: 10, batch_size: 8, learning_rate: 5.0e-4}
weak_supervision:
  max_steps: 36
  batch_size: 4
  learning_rate: 7.0e-4
  estimator_warmup: 1
  validations: 1
  ewc: 0
  policy_weight: 3
  returns: {kl: 0, specificity: 0}  # Four openings cannot say what is rare.
overlap: {chunk_size: 4}
resources: {micro_batch_tokens: 512}
