# Every field. `kubectl explain driftpolicy.spec` describes them.
apiVersion: nodedrift.dev/v1alpha1
kind: DriftPolicy
metadata:
  name: prod
spec:
  selector:
    matchLabels:
      karpenter.sh/nodepool: prod
  priority: 0
  action: Remediate
  paused: false
  checks:
    kubernetesVersion: {compare: Auto}
    image:
      # version: 202511.12.0
      minAge: 72h
      deny: ["202511.07.0"]
    nodeClass:
      ignoreFields: [kubelet.containerLogMaxFiles]
    maxAge: 720h
  rollout:
    reasons: [K8sVersionDrift, ImageVersionDrift]
    maxUnavailable: 10%
    # canary: {nodes: 1, soak: 10m}   # instead of steps
    steps:
      - {nodes: 1, soak: 10m}
      - {nodes: 25%, soak: 30m, approval: Manual}
    interval: 2m
    after:
      - {policy: staging, soak: 24h}
    health:
      workloads: {enabled: true, timeout: 10m}
      queries:
        - {name: critical-alerts, query: 'ALERTS{severity="critical",alertstate="firing",alertname!~"NodeDrift.*"}'}
    avoidDrifted: false
    oneZoneAtATime: true
    windows:
      - {schedule: "0 2 * * sat", duration: 4h, timeZone: Europe/Berlin}
    nodeTimeout: 30m
    maxFailures: 1
    onFailure: Halt
    drain: {evictBarePods: false, deleteEmptyDirData: false, forceAfterGracePeriod: false}
  karpenter:
    gate: true
