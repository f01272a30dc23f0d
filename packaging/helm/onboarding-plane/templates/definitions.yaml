{{- /*
Not in crds/, from where Helm 4 would apply them over Tetrate's or Gloo's own.
A definition that exists and is not this release's is left alone.
*/}}
{{- $wanted := dict
  "onboarding.mesh.internal" .Values.crds.own
  "authorization.onboarding.tetrate.io" .Values.crds.tetrate
  "runtime.onboarding.tetrate.io" .Values.crds.tetrate
  "networking.gloo.solo.io" .Values.crds.gloo }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if get $wanted $crd.spec.group }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $owner := list (dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $live) (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live) }}
{{- if or (empty $live) (deepEqual $owner (list $.Release.Namespace $.Release.Name)) }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $labels := dict "onboarding.mesh.internal/installed-in" $.Release.Namespace }}
---
{{ merge $crd (dict "metadata" (dict "annotations" $keep "labels" $labels)) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
