# Sends each halt, and each approval that has waited long, to a webhook such as your chat's bridge, and another message
# when the rollout goes on. Add the inner route and the receiver `rollouts` to your own configuration.
# `commonLabels.policy` names the policy, and `commonAnnotations.summary` is a sentence to show.
# For Slack, put `slack_configs` in place of `webhook_configs`.
route:
  receiver: default
  routes:
    - receiver: rollouts
      matchers: ['alertname=~"NodeDriftRolloutHalted|NodeDriftAwaitingApproval"']
      group_by: [alertname, policy]
      group_wait: 0s
receivers:
  - name: default
  - name: rollouts
    webhook_configs:
      - url: https://chat.example.com/hooks/rollouts
