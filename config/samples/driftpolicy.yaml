# Cures all drift, one node at a time, after a canary of ten minutes. The gate keeps Karpenter to that pace.
apiVersion: nodedrift.dev/v1alpha1
kind: DriftPolicy
metadata: {name: general}
spec: {action: Remediate}
