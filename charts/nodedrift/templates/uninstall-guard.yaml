{{- /*
A gate that outlives the controller keeps its pool from ever being patched, and to remove it unasked would let Karpenter
replace every drifted node. So the uninstall is refused: Helm first makes the ConfigMap below, and the policies deny that
while a pool has a gate, or a DriftPolicy holds Nodes in place of one. It takes no pod and no right. Only Helm runs hooks
so, and its lookups are never empty.
*/}}
{{- if and .Values.rbac.create .Values.rbac.admissionGuard (not .Values.controller.dryRun) (lookup "v1" "ServiceAccount" .Release.Namespace "") }}
{{- $name := printf "%s-uninstall" (include "nodedrift.name" .) }}
apiVersion: v1
kind: ConfigMap
{{ include "nodedrift.metadata" (list . "-uninstall" .Release.Namespace nil) }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- $pools := dict "suffix" "-uninstall-pools" "apiVersion" "karpenter.sh/v1" "kind" "NodePool"
  "gated" "params.metadata.?annotations[?'nodedrift.dev/gate'].hasValue()" }}
{{- $policies := dict "suffix" "-uninstall-policies" "apiVersion" "nodedrift.dev/v1alpha1" "kind" "DriftPolicy"
  "gated" "params.?status.?conditions.orValue([]).exists(c, c.reason in ['GateMissing', 'PoolNotEditable'])" }}
{{- range list $pools $policies }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "nodedrift.metadata" (list $ .suffix "" nil) }}
spec:
  # A cluster without Karpenter has no NodePools, and no gate.
  failurePolicy: Ignore
  paramKind: {apiVersion: {{ .apiVersion }}, kind: {{ .kind }}}
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], resourceNames: [{{ $name }}], operations: [CREATE]}
  validations:
    - expression: "!({{ .gated }})"
      messageExpression: >-
        'nodedrift holds back the drifted nodes of {{ .kind }}/' + params.metadata.name + ', which would never be replaced again.
        To release them to Karpenter, delete the DriftPolicies, end any `pause --all`, and uninstall again.
        To keep them held, uninstall with --no-hooks. Either way, `nodedrift cleanup` then removes what is left'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "nodedrift.metadata" (list $ .suffix "" nil) }}
spec:
  policyName: {{ include "nodedrift.name" $ }}{{ .suffix }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{- end }}
{{- end }}
