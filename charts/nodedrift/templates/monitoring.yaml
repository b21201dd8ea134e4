{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "nodedrift.metadata" (list . "" .Release.Namespace .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "nodedrift.selector" . | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "nodedrift.metadata" (list . "" .Release.Namespace .Values.prometheusRule.labels) }}
spec:
  {{- .Files.Get "files/rules.yaml" | replace "> 86400" (printf "> %d" (int64 .Values.prometheusRule.driftLimitSeconds)) | trim | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "nodedrift.metadata" (list . "-dashboard" .Release.Namespace .Values.dashboard.labels) }}
data:
  nodedrift.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
