# docs/install.md explains each value.

image:
  # A release's chart names that release's image. From source, push the result of `make image` and name it here.
  repository: nodedrift
  # The chart's appVersion if empty.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

controller:
  dryRun: false
  versionPoll: 10s
  versionSettle: 30s
  cloudPoll: 5m
  inputGrace: 30s
  logFormat: json
  logLevel: info

# Profiles that add or replace kinds of NodeClass, by any name.
profiles: {}

crds:
  install: true
  # For clusters without Karpenter. An existing NodeClaim CRD is never touched.
  nodeClaim: false

# Lets the controller put karpenter.sh/do-not-disrupt on Nodes, which the gate needs to let one node through and not
# the others. It also lets it set the taint nodedrift.dev/drifted:PreferNoSchedule, for rollout.avoidDrifted.
gate:
  enabled: true

# Lets kubelet identities read kubelet settings, which the agent needs to report them.
agent:
  enabled: false

# Lets the controller cordon Nodes and evict pods. Implies gate.enabled and agent.enabled.
inPlaceRepair:
  enabled: false

# Lets the controller patch NodeClasses and the templates of NodePools, for rollout.onFailure: Rollback.
# Whoever may do that can run code on new nodes.
rollback:
  enabled: false

rbac:
  create: true
  # Adds ValidatingAdmissionPolicies, which narrow the role where RBAC cannot, and refuse an uninstall that leaves a gate.
  admissionGuard: true
  # - {group: karpenter.kwok.sh, resource: kwoknodeclasses}
  extraNodeClasses: []
  # Subjects that get the read-only role for kubectl drift.
  # - {kind: Group, name: developers}
  viewers: []
  # Subjects that also get the role for kubectl drift try. It can create any pod anywhere, so it amounts to cluster admin.
  triers: []

serviceAccount:
  create: true
  name: ""
  annotations: {}

azure:
  # AzurePublicCloud if empty, AzureUSGovernment or AzureChinaCloud.
  cloud: ""
  endpoint: ""
  subscriptionId: ""
  location: ""
  workloadIdentity:
    clientId: ""
    tenantId: ""
  managedIdentity:
    enabled: false
    clientId: ""
  # Has the keys AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET.
  existingSecret: ""

hetzner:
  endpoint: ""
  existingSecret: ""
  secretKey: token

# Where the policies' rollout.health.queries go.
prometheus:
  # Such as http://prometheus-operated.monitoring:9090. With a token it must be https.
  url: ""
  # Holds a bearer token, a CA certificate, or both. A key that is empty is not used.
  existingSecret: ""
  tokenKey: token
  caKey: ""
  # Each of its keys is sent as a header, such as X-Scope-OrgID or Authorization.
  headersSecret: ""

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

prometheusRule:
  enabled: false
  labels: {}
  driftLimitSeconds: 86400

dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

networkPolicy:
  enabled: false
  # Who may scrape; anyone if empty.
  from: []
  # TCP ports for the API server and the clouds. Add your API server's port if it is another.
  # DNS is always allowed, and so are the port of prometheus.url, and port 80 with azure.managedIdentity.enabled.
  egressPorts: [443, 6443]

podDisruptionBudget:
  enabled: true

resources:
  requests: {cpu: 10m, memory: 96Mi}
  limits: {memory: 256Mi}

priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# Across nodes and zones if empty.
topologySpreadConstraints: []
podLabels: {}
podAnnotations: {}
extraEnv: []
# Such as a proxy that signs the requests to a managed Prometheus, and its volumes.
extraContainers: []
extraVolumes: []
