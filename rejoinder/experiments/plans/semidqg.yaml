# Tables 2 to 6 of the SemiDQG paper. Give preset=semidqg-paper or semidqg-paper-chinese for its sizes.
preset: semidqg-paper-cpu
runs:
  paper: {}
  paper-equal: {keep_better: true, pseudo_label.threshold: 0, reinforce.max_steps: 200}
  ours: {preset: semidqg-titles-cpu}
  self-training-scratch: {pseudo_label: {teacher: qp, scenario: scratch, train_ra: false}, reinforce.enabled: false}
  self-training-qp: {pseudo_label: {teacher: qp, train_ra: false}, reinforce.enabled: false}
  self-training-joint: {pseudo_label: {teacher: qp, scenario: joint, train_ra: false}, reinforce.enabled: false}
  self-training-selected: {pseudo_label: {teacher: qp, select: qp_probability, train_ra: false}, reinforce.enabled: false}
  distillation: {pseudo_label.threshold: 0, reinforce.enabled: false}
  by-ra-probability: {pseudo_label.select: ra_probability, reinforce.enabled: false}
  by-qp-probability: {pseudo_label.select: qp_probability, reinforce.enabled: false}
  by-rouge: {pseudo_label: {similarity: rouge, train_ra: false}, reinforce.enabled: false}
  by-sbert: {pseudo_label: {similarity: sbert, threshold: 0.7, train_ra: false}, reinforce.enabled: false}
  probability-reward: {reinforce.reward.kind: probability}
  no-stage-2: {pseudo_label.enabled: false}
  ranking: {ranking_analysis: true, reinforce.enabled: false}
  3-shot: &few-shot
    few_shot.examples: 3
    few_shot: {model: google/flan-t5-base, words: 55, example_words: 21}
    pseudo_label.enabled: false
    reinforce.enabled: false
  8-shot: {<<: *few-shot, few_shot.examples: 8}

tables:
  stages:
    title: The paper's method and ours, stage by stage
    figures: {F1: test.f1, R@1: test.recall1, R@3: test.recall3, Validation F1: valid.f1}
    rows:
      - {name: Stage 1, run: paper, stage: supervised}
      - {name: "The paper's Stage 2", run: paper, stage: pseudo_label}
      - {name: "The paper's Stage 3", run: paper, stage: reinforce}
      - {name: semidqg-titles-cpu's Stage 2, run: ours, stage: pseudo_label}
      - {name: semidqg-titles-cpu's Stage 3, run: ours, stage: reinforce}
      - {name: semidqg-titles-cpu's Stage 3, run: ours, stage: reinforce, against: 3}
      - {name: The last utterance, run: paper, stage: last_utterance}
      - {name: The history's most frequent words, run: paper, stage: frequent_words}
      - {name: "The paper's Stage 3, with our budget and α", run: paper-equal, stage: reinforce}
      - {name: semidqg-titles-cpu's Stage 3, run: ours, stage: reinforce, against: 9}
  similarity:
    title: "Table 2: the similarity that selects pseudo queries"
    figures: {F1: test.f1, Validation F1: valid.f1, Kept: train.kept}
    quoted: [WoW validation F1, KdConv validation F1]
    rows:
      - {name: Stage 1, run: paper, stage: supervised, quoted: [40.68, 56.85]}
      - {name: No selection, run: distillation, stage: pseudo_label, quoted: [27.31, 63.50]}
      - {name: Unigram F1, run: paper, stage: pseudo_label, quoted: [42.92, 64.68]}
      - {name: ROUGE-L, run: by-rouge, stage: pseudo_label}
      - {name: Sentence-BERT, run: by-sbert, stage: pseudo_label, quoted: [41.34, 64.11]}
  baselines:
    title: "Table 3: baselines"
    figures: {F1: test.f1, R@1: test.recall1, R@3: test.recall3}
    quoted: [WoW F1, WoW R@1, WoW R@3, KdConv F1]
    rows:
      - {name: Supervised only, run: paper, stage: supervised, quoted: [48.11, 54.30, 68.59, 57.13]}
      - {name: QP-ext, quoted: [null, 62.41, 72.91]}
      - {name: QP-gen, quoted: [null, 56.77, 66.08]}
      - {name: "LLM, 3 examples", run: 3-shot, stage: few_shot, quoted: [37.88, 42.63, null, 49.21]}
      - {name: "LLM, 8 examples", run: 8-shot, stage: few_shot, quoted: [41.38, 46.73, null, 49.69]}
      - {name: Self-training from scratch, run: self-training-scratch, stage: pseudo_label, quoted: [37.94, 33.35, 45.30, 58.81]}
      - {name: Self-training from QP, run: self-training-qp, stage: pseudo_label, quoted: [37.83, 35.46, 46.91, 58.43]}
      - {name: "Self-training, joint", run: self-training-joint, stage: pseudo_label, quoted: [38.61, 33.80, 47.16, 60.10]}
      - {name: Distillation from RA, run: distillation, stage: pseudo_label, quoted: [38.42, 40.35, 48.31, 65.60]}
      - {name: SemiDQG, run: paper, stage: reinforce, quoted: [57.12, 63.50, 74.89, 67.21]}
  ablations:
    title: "Table 4: ablations of QP"
    figures: &overlap
      {F1: test.f1, BLEU-1: test.bleu1, BLEU-2: test.bleu2, ROUGE-1: test.rouge1, ROUGE-2: test.rouge2, ROUGE-L: test.rougeL}
    quoted: [KdConv F1]
    rows:
      - {name: Stage 1, run: paper, stage: supervised, quoted: [57.13]}
      - {name: QP's labels, run: self-training-qp, stage: pseudo_label, quoted: [58.43]}
      - {name: "QP's labels, by QP's probability", run: self-training-selected, stage: pseudo_label, quoted: [59.10]}
      - {name: RA's labels, run: distillation, stage: pseudo_label, quoted: [65.60]}
      - {name: "RA's labels, by RA's probability", run: by-ra-probability, stage: pseudo_label, quoted: [65.73]}
      - {name: "RA's labels, by QP's probability", run: by-qp-probability, stage: pseudo_label, quoted: [65.01]}
      - {name: "RA's labels, by similarity", run: paper, stage: pseudo_label, quoted: [66.06]}
      - {name: Then the probability reward, run: probability-reward, stage: reinforce, quoted: [66.39]}
      - {name: Then the rank reward, run: paper, stage: reinforce, quoted: [67.21]}
      - {name: The rank reward after Stage 1, run: no-stage-2, stage: reinforce, quoted: [64.39]}
  ra:
    title: "Table 5: RA"
    figures: *overlap
    quoted: [KdConv F1]
    rows:
      - {name: Stage 1, run: paper, stage: supervised, prefix: ra_, quoted: [64.64]}
      - {name: RA's labels, run: distillation, stage: pseudo_label, prefix: ra_, quoted: [68.64]}
      - {name: By RA's probability, run: by-ra-probability, stage: pseudo_label, prefix: ra_, quoted: [68.37]}
      - {name: By QP's probability, run: by-qp-probability, stage: pseudo_label, prefix: ra_, quoted: [69.11]}
      - {name: By similarity, run: paper, stage: pseudo_label, prefix: ra_, quoted: [68.67]}
  ranking:
    title: "Table 6: orders of QP's candidates"
    figures: {Top-1 F1: test.f1, Pearson: test.pearson}
    quoted: [KdConv top-1 F1, KdConv Pearson]
    rows:
      - {name: QP's, run: ranking, stage: ranking, prefix: qp_, quoted: [66.17, 0.366]}
      - {name: RA's, run: ranking, stage: ranking, prefix: ra_, quoted: [67.46, 0.411]}
      - {name: Gold, run: ranking, stage: ranking, prefix: gold_, quoted: [82.92, 1]}
