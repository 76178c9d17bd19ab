# Tables 1 and 2 of the WeaSuL paper, with a model as the judge. Give preset=weasul-paper for its sizes.
preset: weasul-cpu
seed_setting: weak_supervision.seed
runs:
  control: {weak_supervision.policy_weight: 0, keep_better: false}
  weasul: {}
  gpt2:
    agent: {model: distilbert/distilgpt2, prompt_tokens: 384, width: 256, heads: 4, encoder_layers: 2, start_from: null}
    supervised: {epochs: 1, max_steps: 150, batch_size: 8, learning_rate: 2.0e-4, optimizer: adam, validations: 1}
    weak_supervision.enabled: false
    # No table reads its modules, or meets its user.
    modules: {max_steps: 10}
    user: {max_steps: 1, batch_size: 8, learning_rate: 1.0e-4}
    starters: 20
  short: &short {weak_supervision.max_steps: 40, weak_supervision.validations: 1, keep_better: false}
  short-control: {<<: *short, weak_supervision.policy_weight: 0}
  literal:
    <<: *short
    self_play.samples: 0
    weak_supervision: {actions: sentence, corrupted_pairs: false, estimator_penalty: 0, estimator_log_z: false, user_ewc: 0.4, policy_weight: 1, select: perplexity}
    weak_supervision.returns: {entropy: 1, kl: 0, baseline: false, length_neutral: false, score_share: 0, specificity: 0}
  no-relevance: {<<: *short, weak_supervision.modules: [coherence, flow]}
  no-coherence: {<<: *short, weak_supervision.modules: [relevance, flow]}
  no-flow: {<<: *short, weak_supervision.modules: [relevance, coherence]}
  no-blocking: {<<: *short, self_play.blocking: 0}

tables:
  replies:
    title: "Table 1: replies"
    figures:
      Perplexity: test.perplexity
      For each word: test.word_perplexity
      BLEU-4: test.bleu4
      Distinct-1: test.distinct1
      Distinct-2: test.distinct2
      Average: test.average
      Greedy: test.greedy
      Extrema: test.extrema
    rows: &stages
      - {name: Without weak supervision, run: control, stage: weak_supervision}
      - {name: With it, run: weasul, stage: weak_supervision, versus: control}
      - {name: Before that stage, run: weasul, stage: supervised}
  official:
    title: "Table 1, on the whole test file"
    figures:
      Perplexity: whole_test.perplexity
      For each word: whole_test.word_perplexity
      BLEU-4: whole_test.bleu4
      Distinct-1: whole_test.distinct1
      Distinct-2: whole_test.distinct2
      Average: whole_test.average
      Greedy: whole_test.greedy
      Extrema: whole_test.extrema
    rows: *stages
  conversations:
    title: Conversations
    figures:
      Reward: test.reward
      Turns before a fault: test.turns_before_fault
      Ends dull: test.ends_dull
      Ends repeated: test.ends_repeat
      User ends: test.ends_user_end
      User repeats: test.ends_user_repeat
      Turn limit: test.ends_turn_limit
      Repetition: test.repetition
      Parroting: test.parroting
      Reply words: test.reply_words
    rows: *stages
  judge:
    title: "Table 2: whole conversations, as a model judges them"
    figures:
      Wins among the decided: judge.preferred
      Win: judge.win
      Lose: judge.lose
      Tie: judge.tie
      Where its replies are longer: judge.by_length.longer.preferred
      Where shorter: judge.by_length.shorter.preferred
    examples: 5
    rows:
      - {name: With weak supervision, run: weasul, stage: weak_supervision, versus: control}
  probes:
    title: Human replies against bad ones
    figures: {Random: test.random, Parroted: test.parrot, Repeated: test.repeat, Dull: test.dull, Shuffled: test.shuffled, Human: test.human}
    differences: false
    rows:
      - {name: "AUC of g", run: weasul, stage: weak_supervision, prefix: g_auc_}
      - {name: "AUC of the lowest score", run: weasul, stage: weak_supervision, prefix: auc_}
      - {name: Share that is Low, run: weasul, stage: weak_supervision, prefix: low_}
  ablations:
    title: Ablations, on a short budget
    figures:
      Reward: test.reward
      Wins among the decided: judge.preferred
      Tie: judge.tie
      Perplexity: test.perplexity
      Distinct-2: test.distinct2
      Dull or repeated: test.dull_or_repeated
      Reply words: test.reply_words
    rows:
      - {name: Without weak supervision, run: short-control, stage: weak_supervision}
      - {name: With it, run: short, stage: weak_supervision, versus: short-control}
      - {name: The paper's literal settings, run: literal, stage: weak_supervision, versus: short-control}
      - {name: No relevance, run: no-relevance, stage: weak_supervision, versus: short-control}
      - {name: No coherence, run: no-coherence, stage: weak_supervision, versus: short-control}
      - {name: No flow, run: no-flow, stage: weak_supervision, versus: short-control}
      - {name: No Dynamic Blocking, run: no-blocking, stage: weak_supervision, versus: short-control}
  gpt2:
    title: Against a fine-tuned GPT-2
    figures:
      Perplexity for each word: test.word_perplexity
      On the whole test file: whole_test.word_perplexity
      BLEU-4: test.bleu4
      Distinct-1: test.distinct1
      Distinct-2: test.distinct2
      Wins among the decided: judge.preferred
      Tie: judge.tie
    rows:
      - {name: WeaSuL, run: weasul, stage: weak_supervision}
      - {name: distilgpt2, run: gpt2, stage: supervised, versus: weasul}
