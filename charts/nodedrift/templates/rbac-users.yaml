{{- if .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "nodedrift.metadata" (list . "-viewer" "" nil) }}
rules:
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims, nodepools]
    verbs: [get, list, watch]
  - apiGroups: [nodedrift.dev]
    resources: [driftpolicies]
    verbs: [get, list, watch]
  {{- include "nodedrift.classRules" (list . "[get, list, watch]") | trim | nindent 2 }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # For what blocks a node, and how many pods an edit would move.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Karpenter says there why it cannot disrupt a node.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nodedrift]
    verbs: [get, list, watch]
  # In every namespace, to tell which install acts.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nodedrift]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "nodedrift.metadata" (list . "-viewer" .Release.Namespace nil) }}
rules:
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch]
{{- with .Values.rbac.triers }}
---
# What `try` needs beyond the viewer's role. RBAC cannot narrow a right to the objects of a trial.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "nodedrift.metadata" (list $ "-trier" "" nil) }}
rules:
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [create, delete]
  {{- range include "nodedrift.classRules" (list $ "[create, patch, delete]") | fromYamlArray }}
  {{- if ne (first .apiGroups) "nodedrift.dev" }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
  # To cordon the trial node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  # For probes.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # What to copy, and who would select a copy.
  - apiGroups: [apps]
    resources: [deployments, daemonsets, replicasets, statefulsets]
    verbs: [list]
  - apiGroups: [""]
    resources: [services, replicationcontrollers]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
{{ include "nodedrift.binding" (list $ "-trier" "" .) }}
{{- end }}
{{- with concat (.Values.rbac.viewers | default list) (.Values.rbac.triers | default list) | uniq }}
---
{{ include "nodedrift.binding" (list $ "-viewer" "" .) }}
---
{{ include "nodedrift.binding" (list $ "-viewer" $.Release.Namespace .) }}
{{- end }}
{{- if or .Values.agent.enabled .Values.inPlaceRepair.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "nodedrift.metadata" (list . "-agent" "" nil) }}
rules:
  - apiGroups: [""]
    resources: [nodes/configz]
    verbs: [get]
  # So that a host's status can say that repairs are off.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nodedrift]
    verbs: [list]
---
{{ include "nodedrift.binding" (list . "-agent" "" (list (dict "kind" "Group" "name" "system:nodes"))) }}
{{- end }}
{{- end }}
