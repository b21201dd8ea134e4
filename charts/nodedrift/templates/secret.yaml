# The controller fills it. It is made here so that the controller needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: nodedrift
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodedrift.labels" . | nindent 4 }}
  annotations:
    # The revisions outlive an uninstall, and need their key. `nodedrift cleanup` removes it.
    helm.sh/resource-policy: keep
