{{- /*
Karpenter honours only the value "true" on a Node, so a person's hold on top of ours changes nothing, leaves no trace,
and would go with ours. kubectl still sends the empty change, and this answers it with the command that does last.
*/}}
{{- if and .Values.rbac.create .Values.rbac.admissionGuard (or .Values.gate.enabled .Values.inPlaceRepair.enabled) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "nodedrift.metadata" (list . "-holds" "" nil) }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: by-kubectl-annotate
      expression: dyn(request.options).?fieldManager.orValue('') == 'kubectl-annotate'
    - name: held-by-nodedrift
      expression: oldObject.metadata.?annotations[?'nodedrift.dev/held'].hasValue()
  validations:
    - expression: object.metadata.?annotations != oldObject.metadata.?annotations
      messageExpression: >-
        'this changes nothing. nodedrift has put karpenter.sh/do-not-disrupt on the Node for now, and will take it off.
        To keep it, run: kubectl annotate node ' + object.metadata.name + ' nodedrift.dev/held-'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "nodedrift.metadata" (list . "-holds" "" nil) }}
spec:
  policyName: {{ include "nodedrift.name" . }}-holds
  validationActions: [Deny]
{{- end }}
