# A small pretrained chat model as the agent and the user, with LoRA, in under an hour on two cores.
preset: weasul-cpu
starters: 200
data: {dialogues: 4000, measured_dialogues: 100}
agent: {model: HuggingFaceTB/SmolLM2-135M-Instruct, lora_rank: 16, prompt_tokens: 384, reply_tokens: 28, temperature: 0.7}
self_play: {turns: 2, candidates: 2, samples: 4, share: 0.5}
supervised: {epochs: 1, max_steps: 30, batch_size: 8, learning_rate: 1.0e-3, optimizer: adam, validations: 1}
user: {max_steps: 10, batch_size: 8, learning_rate: 5.0e-4}
weak_supervision:
  max_steps: 30
  batch_size: 6
  learning_rate: 7.0e-4
  estimator_warmup: 3
  validations: 1
  ewc: 0
  policy_weight: 3
  returns: {score_share: 0, specificity: 0}  # Three openings cannot say what is rare.
overlap: {chunk_size: 6}
