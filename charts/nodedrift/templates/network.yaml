apiVersion: v1
kind: Service
{{ include "nodedrift.metadata" (list . "" .Release.Namespace nil) }}
spec:
  selector:
    {{- include "nodedrift.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "nodedrift.metadata" (list . "" .Release.Namespace nil) }}
spec:
  podSelector:
    matchLabels:
      {{- include "nodedrift.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: metrics}]
      {{- with .Values.networkPolicy.from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53}
        {{- if .Values.azure.managedIdentity.enabled }}
        - {port: 80}
        {{- end }}
        {{- with (.Values.prometheus).url }}
        {{- $url := urlParse . }}
        - {port: {{ regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (eq $url.scheme "https" | ternary 443 80) }}}
        {{- end }}
        {{- range .Values.networkPolicy.egressPorts }}
        - {port: {{ . }}}
        {{- end }}
{{- end }}
