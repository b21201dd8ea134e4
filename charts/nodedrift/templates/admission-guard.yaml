{{- if and .Values.rbac.create .Values.rbac.admissionGuard }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "nodedrift.metadata" (list . "" "" nil) }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [karpenter.sh], apiVersions: ["*"], resources: [nodeclaims], operations: [CREATE, DELETE]}
      - {apiGroups: [karpenter.sh], apiVersions: ["*"], resources: [nodepools], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
      - {apiGroups: [nodedrift.dev], apiVersions: ["*"], resources: [driftpolicies], operations: [UPDATE]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE]}
  matchConditions:
    - name: only-nodedrift
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "nodedrift.serviceAccount" . }}'
  variables:
    - {name: kind, expression: request.kind.kind}
    - {name: after, expression: "dyn(object)"}
    - {name: before, expression: "dyn(oldObject)"}
    # The taints that nodedrift must leave alone.
    {{- range list "after" "before" }}
    - name: {{ . }}Taints
      expression: >-
        variables.{{ . }}.spec.?taints.orValue([])
        {{- if or $.Values.gate.enabled $.Values.inPlaceRepair.enabled }}.filter(taint,
        !(taint.key == 'nodedrift.dev/drifted' && taint.effect == 'PreferNoSchedule' && taint.?value.orValue('') == ''))
        {{- end }}
    {{- end }}
  validations:
    - expression: >-
        variables.kind != 'NodeClaim' ||
        (request.operation == 'CREATE' ? variables.after : variables.before).spec.nodeClassRef.group == 'nodedrift.dev'
      message: nodedrift may create and delete only the claims of hosts
    {{- if not (.Values.rollback).enabled }}
    - expression: variables.kind != 'NodePool' || variables.after.spec.template == variables.before.spec.template
      message: nodedrift may not change a NodePool's template
    {{- end }}
    - expression: variables.kind != 'DriftPolicy' || variables.after.?spec == variables.before.?spec
      message: nodedrift may not change a DriftPolicy's spec
    - expression: variables.kind != 'Lease' || variables.after.metadata.name in ['nodedrift', 'nodedrift-cluster']
      message: nodedrift may create only its own Leases
    - expression: >-
        variables.kind != 'Node' || (
        variables.after.metadata.?labels == variables.before.metadata.?labels &&
        variables.afterTaints == variables.beforeTaints)
      message: nodedrift may not change a Node's labels or taints, but for its own taint with gate.enabled
    {{- if not .Values.inPlaceRepair.enabled }}
    - expression: variables.kind != 'Node' || variables.after.spec.?unschedulable == variables.before.spec.?unschedulable
      message: nodedrift may cordon only with inPlaceRepair.enabled
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "nodedrift.metadata" (list . "" "" nil) }}
spec:
  policyName: {{ include "nodedrift.name" . }}
  validationActions: [Deny]
{{- end }}
