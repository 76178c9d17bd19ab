# Figure 4 of the SemiDQG paper. Give preset=semidqg-paper-low-resource for its method and sizes.
preset: semidqg-titles-cpu
runs:
  labels-300: {data.labelled_turns: 300}
  labels-500: {data.labelled_turns: 500}
  labels-1000: {data.labelled_turns: 1000}
  all-labels:
    data: {labelled_turns: null}
    supervised: {epochs: 3, validations: 6, train_ra: false}
    pseudo_label: {enabled: false}
    reinforce: {enabled: false}

tables:
  low-resource:
    title: "Figure 4: few labels"
    figures: {F1: test.f1, Validation F1: valid.f1}
    x: Labelled turns
    rows:
      - {name: Supervised, x: 300, run: labels-300, stage: supervised}
      - {name: SemiDQG, x: 300, run: labels-300, stage: reinforce}
      - {name: Supervised, x: 500, run: labels-500, stage: supervised}
      - {name: SemiDQG, x: 500, run: labels-500, stage: reinforce, against: 3}
      - {name: Supervised, x: 1000, run: labels-1000, stage: supervised}
      - {name: SemiDQG, x: 1000, run: labels-1000, stage: reinforce, against: 5}
      - {name: "Supervised, on every label", run: all-labels, stage: supervised}
