{{- define "nodedrift.name" -}}
{{- if contains "nodedrift" .Release.Name }}{{ .Release.Name | trunc 50 | trimSuffix "-" }}{{ else }}{{ .Release.Name | trunc 40 | trimSuffix "-" }}-nodedrift{{ end -}}
{{- end }}

{{- define "nodedrift.selector" -}}
app.kubernetes.io/name: nodedrift
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nodedrift.labels" -}}
{{ include "nodedrift.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list: the root, a suffix for the name, a namespace or "", and extra labels. */}}
{{- define "nodedrift.metadata" -}}
{{- $root := index . 0 -}}
metadata:
  name: {{ include "nodedrift.name" $root }}{{ index . 1 }}
  {{- with index . 2 }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- merge (include "nodedrift.labels" $root | fromYaml) (index . 3 | default dict) | toYaml | nindent 4 }}
{{- end }}

{{- define "nodedrift.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "nodedrift.name" .) }}
{{- end }}

{{/* Takes a list: the root and the verbs. */}}
{{- define "nodedrift.classRules" -}}
{{- $known := list
  (dict "group" "eks.amazonaws.com" "resource" "nodeclasses")
  (dict "group" "karpenter-ibm.sh" "resource" "ibmnodeclasses")
  (dict "group" "karpenter.alibabacloud.com" "resource" "ecsnodeclasses")
  (dict "group" "karpenter.azure.com" "resource" "aksnodeclasses")
  (dict "group" "karpenter.cluster.x-k8s.io" "resource" "clusterapinodeclasses")
  (dict "group" "karpenter.hetzner.cloud" "resource" "hcloudnodeclasses")
  (dict "group" "karpenter.k8s.alibabacloud" "resource" "ecsnodeclasses")
  (dict "group" "karpenter.k8s.aws" "resource" "ec2nodeclasses")
  (dict "group" "karpenter.k8s.gcp" "resource" "gcenodeclasses")
  (dict "group" "karpenter.k8s.oracle" "resource" "ocinodeclasses")
  (dict "group" "oci.oraclecloud.com" "resource" "ocinodeclasses")
  (dict "group" "nodedrift.dev" "resource" "hostnodeclasses") }}
{{- range concat $known (index . 0).Values.rbac.extraNodeClasses }}
- apiGroups: [{{ .group }}]
  resources: [{{ .resource }}]
  verbs: {{ index $ 1 }}
{{- end }}
{{- end }}

{{/* Takes a list: the root, a suffix for the name, a namespace or "", and the subjects. */}}
{{- define "nodedrift.binding" -}}
{{- $kind := empty (index . 2) | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "nodedrift.metadata" (list (index . 0) (index . 1) (index . 2) nil) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "nodedrift.name" (index . 0) }}{{ index . 1 }}
subjects:
  {{- index . 3 | toYaml | nindent 2 }}
{{- end }}
