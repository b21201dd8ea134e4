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
{{- with .Values.rbac.viewers }}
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
