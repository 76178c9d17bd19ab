# Whether weak supervision, and credit over turns, help a pretrained chat model.
preset: weasul-lora-cpu
seed_setting: weak_supervision.seed
runs:
  control: {weak_supervision.policy_weight: 0, keep_better: false}
  weasul: {}
  no-credit: {weak_supervision.returns.discount: 0}

tables:
  judge:
    title: Weak supervision against a control with as many steps, as a model judges them
    figures: &figures
      Wins among the decided: judge.preferred
      Win: judge.win
      Tie: judge.tie
      Lose: judge.lose
      Validation perplexity: valid.perplexity
      Validation reward: valid.reward
    differences: false
    rows:
      - {name: The control, run: control, stage: weak_supervision}
      - {name: WeaSuL, run: weasul, stage: weak_supervision, versus: control}
  credit:
    title: Credit over turns against none
    figures: *figures
    differences: false
    rows:
      - {name: With no credit, run: no-credit, stage: weak_supervision}
      - {name: WeaSuL, run: weasul, stage: weak_supervision, versus: no-credit}
