{{- /* Deleting a CRD deletes its objects, so each tool is told to keep these. */}}
{{- $keep := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
  "kustomize.toolkit.fluxcd.io/prune" "disabled" }}

{{- /* As templates, because Helm never upgrades what is in crds/. */}}
{{- if .Values.crds.install }}
{{- range list "driftpolicies" "hostnodeclasses" }}
{{- $crd := $.Files.Get (printf "files/%s.yaml" .) | fromYaml }}
{{- $_ := set $crd.metadata "annotations" $keep }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}

{{- /* Only where there is none. */}}
{{- if and .Values.crds.nodeClaim (not (.Capabilities.APIVersions.Has "karpenter.sh/v1")) }}
{{- if not (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "nodeclaims.karpenter.sh") }}
{{- /* Once it is served it is left out, which must not count as out of sync. */}}
{{- $annotations := merge (dict "argocd.argoproj.io/compare-options" "IgnoreExtraneous") $keep }}
{{- /*
For Helm itself it is a hook. A hook is not part of the release, so no upgrade, rollback or uninstall can touch
the CRD, not even after Karpenter's has taken its place. Helm never deletes a hook that is a CRD, but Argo CD does.
So `helm template`, whose lookups are empty, prints a plain object, and Argo CD must skip a hook that reaches it anyway.
*/}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- $annotations = merge (dict "helm.sh/hook" "pre-install,pre-upgrade" "argocd.argoproj.io/hook" "Skip") $keep }}
{{- end }}
{{- $crd := .Files.Get "files/nodeclaims.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" $annotations }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
