# Chart values for health queries to a hosted Prometheus. Take one of these documents. They follow each vendor's
# documentation and source, and none has been run.

# Mimir, whose URL ends in /prometheus:
#   kubectl create secret generic prometheus-headers -n nodedrift --from-literal=X-Scope-OrgID=TENANT
# Grafana Cloud, whose URL ends in /api/prom, with a token that has metrics:read:
#   kubectl create secret generic prometheus-headers -n nodedrift \
#     --from-literal=Authorization="Basic $(printf %s "ID:TOKEN" | base64 | tr -d '\n')"
prometheus: {url: "https://mimir.example.com/prometheus", headersSecret: prometheus-headers}
---
# Amazon. A proxy signs each request, with a role that has aps:QueryMetrics.
serviceAccount:
  annotations: {eks.amazonaws.com/role-arn: ROLE}
prometheus: {url: "http://127.0.0.1:8005/workspaces/WORKSPACE"}
extraContainers:
  - name: proxy
    image: public.ecr.aws/aws-observability/aws-sigv4-proxy:1.11.1
    args: [--name=aps, --region=REGION, --host=aps-workspaces.REGION.amazonaws.com, "--port=127.0.0.1:8005"]
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
# Azure. The workload identity needs the role Monitoring Data Reader. This proxy listens on every address, so the
# NetworkPolicy keeps other pods from it.
azure:
  workloadIdentity: {clientId: CLIENT}
networkPolicy: {enabled: true}
prometheus: {url: "http://127.0.0.1:8082"}
extraContainers:
  - name: proxy
    image: mcr.microsoft.com/azuremonitor/auth-proxy/prod/aad-auth-proxy/images/aad-auth-proxy:0.1.0-main-04-10-2024-7067ac84
    env:
      - {name: AUDIENCE, value: "https://prometheus.monitor.azure.com/.default"}
      - {name: TARGET_HOST, value: "https://WORKSPACE.REGION.prometheus.monitor.azure.com"}
      - {name: LISTENING_PORT, value: "8082"}
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
# Google. The service account needs roles/monitoring.viewer.
prometheus: {url: "http://127.0.0.1:9090"}
extraContainers:
  - name: proxy
    image: gke.gcr.io/prometheus-engine/frontend:v0.15.3-gke.0
    args: ["--web.listen-address=127.0.0.1:9090", --query.project-id=PROJECT]
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
