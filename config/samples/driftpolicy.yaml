# Cures all drift in one pool, one node at a time, after a canary.
apiVersion: nodedrift.dev/v1alpha1
kind: DriftPolicy
metadata:
  name: general
spec:
  selector:
    matchLabels:
      karpenter.sh/nodepool: general
  action: Remediate
  rollout:
    canary: {}
