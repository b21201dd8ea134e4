{{- $azure := .Values.azure }}
{{- $prometheus := .Values.prometheus | default dict }}
{{- if and $prometheus.existingSecret (not (and $prometheus.url (or $prometheus.tokenKey $prometheus.caKey))) }}
{{- fail "prometheus.existingSecret needs prometheus.url, and prometheus.tokenKey or prometheus.caKey" }}
{{- end }}
{{- if and $prometheus.caKey (not $prometheus.existingSecret) }}
{{- fail "prometheus.caKey needs prometheus.existingSecret" }}
{{- end }}
{{- if and $prometheus.headersSecret (not $prometheus.url) }}
{{- fail "prometheus.headersSecret needs prometheus.url" }}
{{- end }}
{{- if gt (len (compact (list $azure.workloadIdentity.clientId $azure.managedIdentity.enabled $azure.existingSecret))) 1 }}
{{- fail "set only one of azure.workloadIdentity, azure.managedIdentity and azure.existingSecret" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "nodedrift.metadata" (list . "" .Release.Namespace nil) }}
spec:
  {{- /* A dry run holds no Lease, so a second replica would count every node again. */}}
  replicas: {{ if .Values.controller.dryRun }}{{ min 1 .Values.replicas }}{{ else }}{{ .Values.replicas }}{{ end }}
  selector:
    matchLabels:
      {{- include "nodedrift.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "nodedrift.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
        {{- if $azure.workloadIdentity.clientId }}
        azure.workload.identity/use: "true"
        {{- end }}
      annotations:
        {{- /* A copy on a trial node could take the lead. */}}
        {{- merge (dict "checksum/profiles" (toJson .Values.profiles | sha256sum) "nodedrift.dev/try" "false") .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "nodedrift.serviceAccount" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - --namespace={{ .Release.Namespace }}
            - --listen=:8080
            {{- with .Values.controller }}
            - --version-poll={{ .versionPoll }}
            - --version-settle={{ .versionSettle }}
            - --cloud-poll={{ .cloudPoll }}
            - --input-grace={{ .inputGrace }}
            - --log-format={{ .logFormat }}
            {{- if .dryRun }}
            - --dry-run
            {{- end }}
            {{- end }}
            {{- if .Values.inPlaceRepair.enabled }}
            - --in-place-repair
            {{- end }}
            {{- if (.Values.rollback).enabled }}
            - --rollback
            {{- end }}
            {{- if .Values.profiles }}
            - --profiles=/etc/nodedrift/profiles
            {{- end }}
            {{- with $prometheus.url }}
            - {{ printf "--prometheus-url=%s" . | quote }}
            {{- end }}
            {{- if and $prometheus.existingSecret $prometheus.tokenKey }}
            - --prometheus-token-file=/etc/nodedrift/prometheus/token
            {{- end }}
            {{- if $prometheus.headersSecret }}
            - --prometheus-headers-dir=/etc/nodedrift/prometheus-headers
            {{- end }}
            {{- if $prometheus.caKey }}
            - --prometheus-ca-file=/etc/nodedrift/prometheus/ca.crt
            {{- end }}
          env:
            {{- $plain := dict
              "RUST_LOG" .Values.controller.logLevel
              "AZURE_CLOUD" $azure.cloud
              "AZURE_LOCATION" $azure.location
              "AZURE_SUBSCRIPTION_ID" $azure.subscriptionId
              "NODEDRIFT_AZURE_ENDPOINT" $azure.endpoint
              "NODEDRIFT_HETZNER_ENDPOINT" .Values.hetzner.endpoint }}
            {{- if $azure.managedIdentity.enabled }}
            {{- $_ := merge $plain (dict "AZURE_TOKEN_CREDENTIALS" "ManagedIdentityCredential" "AZURE_CLIENT_ID" $azure.managedIdentity.clientId) }}
            {{- end }}
            {{- range $name, $value := $plain }}
            {{- if $value }}
            - {name: {{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
            {{- if $azure.existingSecret }}
            {{- range list "AZURE_TENANT_ID" "AZURE_CLIENT_ID" "AZURE_CLIENT_SECRET" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ quote $azure.existingSecret }}, key: {{ . }}}
            {{- end }}
            {{- end }}
            {{- with .Values.hetzner.existingSecret }}
            - name: HCLOUD_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.hetzner.secretKey }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          {{- $mounts := or .Values.profiles $prometheus.existingSecret $prometheus.headersSecret }}
          {{- if $mounts }}
          volumeMounts:
            {{- if .Values.profiles }}
            - {name: profiles, mountPath: /etc/nodedrift/profiles, readOnly: true}
            {{- end }}
            {{- if $prometheus.existingSecret }}
            - {name: prometheus, mountPath: /etc/nodedrift/prometheus, readOnly: true}
            {{- end }}
            {{- if $prometheus.headersSecret }}
            - {name: prometheus-headers, mountPath: /etc/nodedrift/prometheus-headers, readOnly: true}
            {{- end }}
          {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- if or $mounts .Values.extraVolumes }}
      volumes:
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- with $prometheus.headersSecret }}
        - name: prometheus-headers
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- if .Values.profiles }}
        - name: profiles
          configMap: {name: {{ include "nodedrift.name" . }}-profiles}
        {{- end }}
        {{- with $prometheus.existingSecret }}
        - name: prometheus
          secret:
            secretName: {{ quote . }}
            items:
              {{- with $prometheus.tokenKey }}
              - {key: {{ quote . }}, path: token}
              {{- end }}
              {{- with $prometheus.caKey }}
              - {key: {{ quote . }}, path: ca.crt}
              {{- end }}
        {{- end }}
      {{- end }}
      {{- range list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- if get $.Values . }}
      {{- pick $.Values . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "nodedrift.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
{{- if .Values.profiles }}
---
apiVersion: v1
kind: ConfigMap
{{ include "nodedrift.metadata" (list . "-profiles" .Release.Namespace nil) }}
data:
  {{- range $name, $profile := .Values.profiles }}
  {{ $name }}.yaml: {{ toYaml $profile | quote }}
  {{- end }}
{{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "nodedrift.metadata" (list . "" .Release.Namespace nil) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "nodedrift.selector" . | nindent 6 }}
{{- end }}
