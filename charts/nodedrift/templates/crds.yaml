{{- /* As templates, because Helm never upgrades what is in crds/. */}}
{{- if .Values.crds.install }}
{{- range list "driftpolicies" "hostnodeclasses" }}
{{- $crd := $.Files.Get (printf "files/%s.yaml" .) | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}

{{- /*
As a hook, and only where there is none. A hook is not part of the release, so no upgrade or
uninstall can touch the CRD, not even after Karpenter's has taken its place.
*/}}
{{- if and .Values.crds.nodeClaim (not (.Capabilities.APIVersions.Has "karpenter.sh/v1")) }}
{{- if not (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "nodeclaims.karpenter.sh") }}
{{- $crd := .Files.Get "files/nodeclaims.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "hook-failed") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
