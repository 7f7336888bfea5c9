# What each piece of the diffusion does: sampling on the bundled model, structure on equal runs of `small-dddm`.
runs:
  - name: bundled
  - {name: priors alone, system.steps: 0}
  - system.steps: [1, 2, 12, 30]
  - {name: no guidance, system.guidance: 0}
  - {name: 30 steps, system.steps: 30, system.sampler: [em, pf]}
  - &small {name: "small, two denoisers", train.config: small-dddm}
  - {<<: *small, name: "small, priors alone", system.steps: 0}
  - {<<: *small, name: "small, one denoiser", train.model.network.source_denoiser: null}
  - {<<: *small, name: "small, no mixup", train.model.mixup: 0, train.model.network.guidance: 0}
