# docs/reference/chart.md is made from the comments here.

image:
  # A release's chart names that release's image. From source, push the result of `make image` and name it here.
  repository: nodedrift
  # The chart's appVersion if empty.
  tag: ""
  # Pins the image, in place of the tag.
  digest: ""
  # As in a container.
  pullPolicy: IfNotPresent
# As in a pod.
imagePullSecrets: []

# One leads and does all the writing. The others watch the cluster, so that they can take over quickly.
replicas: 2

controller:
  # Writes nothing, and logs what it would write. The chart then runs one replica, and has no test.
  dryRun: false
  # How often the API server's version is read.
  versionPoll: 10s
  # How long a new version must be steady before it counts, since replicas differ during an upgrade.
  versionSettle: 30s
  # How often each list of machines or images is read from a cloud.
  cloudPoll: 5m
  # How long an input may be missing before a condition says so. A class's status is stale for a moment after each edit.
  inputGrace: 30s
  # `json` or `text`.
  logFormat: json
  # As `RUST_LOG`.
  logLevel: info

# Profiles that add or replace kinds of NodeClass, by any name in lower case.
profiles: {}

crds:
  # Installs and upgrades nodedrift's two CRDs, and keeps them on an uninstall.
  install: true
  # Adds a NodeClaim CRD to a cluster without Karpenter. Helm never touches one that exists, and no tool deletes this one.
  # `helm template` cannot see the cluster, so with it leave this off wherever Karpenter is installed.
  nodeClaim: false

gate:
  # Lets the controller put `karpenter.sh/do-not-disrupt` on Nodes, which the gate needs to let one node through and not
  # the others. It also lets it set the taint for `rollout.avoidDrifted`.
  enabled: true

agent:
  # Lets every kubelet's identity get `nodes/configz`, which takes Kubernetes 1.33, and list the controller's ConfigMap.
  # The agent needs that to report a host's settings.
  enabled: false

inPlaceRepair:
  # Lets the controller cordon Nodes and evict pods. It implies `gate.enabled` and `agent.enabled`.
  enabled: false

rollback:
  # Lets the controller patch NodeClasses and the templates of NodePools, for `rollout.onFailure: Rollback`.
  # Whoever may do that can run code on new nodes.
  enabled: false

rbac:
  # Creates the roles. Without it, copy their rules from `helm template`.
  create: true
  # Adds ValidatingAdmissionPolicies, which narrow the controller's role where RBAC cannot, refuse an uninstall that leaves
  # a gate, and keep your own hold on a Node from going with nodedrift's.
  admissionGuard: true
  # Further kinds of NodeClass that may be read, such as `{group: karpenter.kwok.sh, resource: kwoknodeclasses}`.
  extraNodeClasses: []
  # Subjects that get the read-only role for `kubectl drift`, such as `{kind: Group, name: developers}`. It includes
  # listing pods and Events in all namespaces.
  viewers: []
  # Subjects that also get the role for `kubectl drift try`. It can create any pod in any namespace, and change or delete any
  # NodeClass, NodeClaim or Node, so it amounts to cluster admin.
  triers: []

# The controller's. Its name follows the release's if empty.
serviceAccount:
  create: true
  name: ""
  annotations: {}

azure:
  # `AzurePublicCloud`, `AzureUSGovernment` or `AzureChinaCloud`. If empty, the one of `AZURE_AUTHORITY_HOST`, or the public one.
  cloud: ""
  # Another URL for Azure Resource Manager. Name a private CA in `SSL_CERT_FILE`.
  endpoint: ""
  # Community and shared galleries are read through this one when a node's provider ID names none.
  subscriptionId: ""
  # Galleries are read for this region when neither a node's VM nor its labels give one.
  location: ""
  # One of three identities. Federate the subject `system:serviceaccount:NAMESPACE:ACCOUNT`. Without the chart, set
  # `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` and `AZURE_FEDERATED_TOKEN_FILE`.
  workloadIdentity:
    clientId: ""
    tenantId: ""
  # Another. Without the chart, set `AZURE_TOKEN_CREDENTIALS=ManagedIdentityCredential`.
  managedIdentity:
    enabled: false
    clientId: ""
  # The third: a Secret with the keys `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` and `AZURE_CLIENT_SECRET`.
  existingSecret: ""

hetzner:
  # Another URL for the API.
  endpoint: ""
  # A Secret with a read-only token. Without the chart, set `HCLOUD_TOKEN`.
  existingSecret: ""
  # The token's key in it.
  secretKey: token

prometheus:
  # Where every policy's `rollout.health.queries` go, such as `http://prometheus-operated.monitoring:9090`. It may have a
  # path. With credentials it must be HTTPS or on loopback. No redirect is followed. It shows in the pod's arguments, so
  # give one that has a password as `NODEDRIFT_PROMETHEUS_URL` through `extraEnv`.
  url: ""
  # A Secret with a bearer token, a CA certificate, or both. The token is read for each request.
  existingSecret: ""
  # The token's key in it. Make it empty if there is none.
  tokenKey: token
  # The CA's key in it. Only that CA is then trusted for this server, and a new one needs a restart.
  caKey: ""
  # A Secret whose every key is sent as a header, such as `X-Scope-OrgID` or `Authorization`.
  headersSecret: ""

# For the Prometheus Operator. Your Prometheus selects it by its `labels`.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# The alerts. `driftLimitSeconds` is how long a node may be drifted before `NodeDriftTooOld` fires.
prometheusRule:
  enabled: false
  labels: {}
  driftLimitSeconds: 86400

# A ConfigMap with a Grafana dashboard.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

networkPolicy:
  # Admits only scrapes, and lets out only what the controller needs.
  enabled: false
  # Who may scrape; anyone if empty.
  from: []
  # TCP ports for the API server and the clouds. Add your API server's port if it is another, and Prometheus's if its Service
  # maps it to another. DNS is always allowed, and so are the port of `prometheus.url`, and port 80 with a managed identity.
  egressPorts: [443, 6443]

podDisruptionBudget:
  # Only one replica may be evicted at a time.
  enabled: true

# These cover 5,000 nodes and 50,000 pods during a wide rollout.
resources:
  requests: {cpu: 10m, memory: 96Mi}
  limits: {memory: 256Mi}

# As in a pod.
priorityClassName: ""
# As in a pod.
nodeSelector:
  kubernetes.io/os: linux
# As in a pod.
tolerations: []
# As in a pod.
affinity: {}
# Across nodes and zones if empty.
topologySpreadConstraints: []
# Added to the pods.
podLabels: {}
# Added to the pods.
podAnnotations: {}
# Added to the controller's container.
extraEnv: []
# Such as a proxy that signs the requests to a hosted Prometheus.
extraContainers: []
# For those containers.
extraVolumes: []
