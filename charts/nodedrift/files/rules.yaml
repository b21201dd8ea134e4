groups:
  - name: nodedrift
    rules:
      - alert: NodeDriftTooOld
        expr: max by (nodepool) (nodedrift_oldest_unexcused_drift_seconds) > 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nodes of pool "{{ $labels.nodepool }}" have been drifted for {{ $value | humanizeDuration }}.
          description: No pause, window or minAge explains the wait. `kubectl drift explain NODE` names the blocker.
      - alert: NodeDriftUnknown
        expr: sum by (nodepool, reason) (nodedrift_unknown_nodeclaims) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} nodes of pool "{{ $labels.nodepool }}" cannot be judged ({{ $labels.reason }}).'
          description: Drift on them may go unseen. `kubectl drift status` names the missing input.
      - alert: NodeDriftCloudThrottled
        expr: sum by (cloud) (increase(nodedrift_cloud_throttled_total[30m])) > 0
        for: 35m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cloud }} keeps throttling nodedrift."
          description: Karpenter shares this quota. Raise controller.cloudPoll, or find who else spends it.
      - alert: NodeDriftNoLeader
        expr: absent(nodedrift_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No nodedrift replica is leading.
          description: Conditions are going stale, rollouts stand still, and a removed gate is not put back.
      - alert: NodeDriftWritesRefused
        expr: sum by (purpose) (increase(nodedrift_writes_total{result=~"refused|error", purpose!="evict"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing nodedrift's {{ $labels.purpose }} writes.
          description: "`kubectl drift doctor` tries each kind of write and shows the answer."
      - alert: NodeDriftWritesStuck
        expr: sum by (purpose, cause) (nodedrift_refused_writes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: nodedrift's {{ $labels.purpose }} writes to {{ $value }} objects do not get through ({{ $labels.cause }}).
          description: "`kubectl drift doctor` names one of the objects, and the cause."
      - alert: NodeDriftRolloutHalted
        expr: max by (policy) (nodedrift_rollout_state{state="Halted"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The rollout of policy "{{ $labels.policy }}" has halted.
          description: "`kubectl drift status` says why, `kubectl drift rollback` shows the way back, and `kubectl drift resume` continues. An empty policy name means hosts with no policy."
      - alert: NodeDriftAwaitingApproval
        expr: max by (policy) (nodedrift_rollout_awaiting_approval) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: The rollout of policy "{{ $labels.policy }}" has waited for approval for over four hours.
          description: "`kubectl drift promote {{ $labels.policy }}` starts its next step."
      - alert: NodeDriftHealthCheckFailing
        expr: max by (policy, query) (nodedrift_rollout_health_query{state="Failing"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Health query "{{ $labels.query }}" keeps the rollout of policy "{{ $labels.policy }}" from starting nodes.
          description: The policy's status.health shows a series that the query returns.
      - alert: NodeDriftHealthCheckUnknown
        expr: max by (policy, query) (nodedrift_rollout_health_query{state=~"Unknown|Invalid"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Health query "{{ $labels.query }}" of policy "{{ $labels.policy }}" has no answer, or is not valid.
          description: No node starts and no soak passes. The policy's status.health has the cause.
      - alert: NodeDriftWorkloadsUnhealthy
        expr: sum by (policy) (nodedrift_rollout_waiting_nodes{reason="WorkloadsUnhealthy"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} nodes of policy "{{ $labels.policy }}" wait for workloads to recover.'
          description: "`kubectl drift explain NODE` names the workload."
      - alert: NodeDriftGateLost
        expr: min by (nodepool) (nodedrift_gate_in_place) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: NodePool {{ $labels.nodepool }} has lost its gate.
          description: Only holds on its Nodes now bind Karpenter. The policy's Gated condition has the cause.
      - alert: NodeDriftGateRemoved
        expr: sum(increase(nodedrift_gates_restored_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Something removed a gate, and nodedrift put it back.
          description: Declare the shut budget in the NodePool's manifest, so that a sync fails shut.
      - alert: NodeDriftDeniedImage
        expr: sum by (nodepool) (nodedrift_denied_image_nodeclaims) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} nodes of pool "{{ $labels.nodepool }}" run a denied image.'
          description: A deny list cannot stop Karpenter launching an image. Change what the NodeClass selects.
