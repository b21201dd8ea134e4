# Of a pool, only `template` is tracked.
group: karpenter.sh
kind: NodePool
# The requirements check compares these with the claim's labels.
ignore: [template.spec.requirements]
sets: [template.spec.taints, template.spec.startupTaints]
durations: [template.spec.expireAfter, template.spec.terminationGracePeriod]
# Every Node shows these.
harmless:
  - template.metadata.labels
  - template.spec.nodeClassRef
  - template.spec.requirements
  - template.spec.startupTaints
  - template.spec.taints
providerHash:
  annotation: karpenter.sh/nodepool-hash
  versionAnnotation: karpenter.sh/nodepool-hash-version
  ignores: [template.spec.requirements]
  emptyIsAbsent: [template.metadata]
  exact: true
