# Every method against the length of the target's speech. Give it --corpus.
base:
  protocol.reference_seconds: [3, 10, 30, 160]
  protocol.targets: 1
  protocol.utterances: 1
runs:
  - name: DDDM-VC
  - {name: LinearVC, system: linear_baselines.converter.Baseline, system.method: linear}
  - {name: GMM, system: linear_baselines.converter.Baseline, system.method: gmm}
  - {name: kNN-VC, system: linear_baselines.converter.Baseline, system.method: knn}
