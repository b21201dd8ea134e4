{{- if .Values.serviceAccount.create }}
{{- $annotations := deepCopy .Values.serviceAccount.annotations }}
{{- with .Values.azure.workloadIdentity.clientId }}{{ $_ := set $annotations "azure.workload.identity/client-id" . }}{{ end }}
{{- with .Values.azure.workloadIdentity.tenantId }}{{ $_ := set $annotations "azure.workload.identity/tenant-id" . }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nodedrift.serviceAccount" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodedrift.labels" . | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if .Values.rbac.create }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" (include "nodedrift.serviceAccount" .) "namespace" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "nodedrift.metadata" (list . "" "" nil) }}
rules:
  # Claims are created and deleted only for adopted hosts; the admission guard holds us to that.
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list, watch, patch, create, delete]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims/status]
    verbs: [patch]
  # Patch is for the gate's budget, which `pause --all` needs with no policy too.
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list, watch, patch]
  # Patch is for annotations; the admission guard keeps us from a policy's spec.
  - apiGroups: [nodedrift.dev]
    resources: [driftpolicies]
    verbs: [list, watch, patch]
  - apiGroups: [nodedrift.dev]
    resources: [driftpolicies/status]
    verbs: [patch]
  {{- include "nodedrift.classRules" (list . (ternary "[list, watch, patch]" "[list, watch]" (not (empty (.Values.rollback).enabled)))) | trim | nindent 2 }}
  # For the defaults and list types of NodeClasses.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch{{ if or .Values.gate.enabled .Values.inPlaceRepair.enabled }}, patch{{ end }}]
  # Watched only while a rollout has work: for health, and for draining.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # For what keeps a node from going.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # For `doctor` in `helm test`, which names other installs. A pod of 0.2.0 needs it to stand by during an upgrade.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nodedrift]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nodedrift]
    verbs: [get]
  {{- if .Values.inPlaceRepair.enabled }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
{{ include "nodedrift.binding" (list . "" "" $subjects) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "nodedrift.metadata" (list . "" .Release.Namespace nil) }}
rules:
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nodedrift]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [nodedrift]
    verbs: [get, list, watch, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nodedrift]
    verbs: [get, update]
  # RBAC cannot limit a create by name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
{{ include "nodedrift.binding" (list . "" .Release.Namespace $subjects) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "nodedrift.metadata" (list . "-events" "default" nil) }}
rules:
  # Karpenter's Events about nodes and claims, which have no namespace of their own.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # Only the install that holds this Lease acts.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nodedrift-cluster]
    verbs: [get, update]
  # RBAC cannot limit a create by name; the admission guard does.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
{{ include "nodedrift.binding" (list . "-events" "default" $subjects) }}
{{- end }}
