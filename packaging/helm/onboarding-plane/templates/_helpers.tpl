{{/*
Objects have fixed names, because the plane's commands look them up by name.
Those outside the plane's namespace carry that namespace, so planes can coexist.
*/}}
{{- define "plane.outsideName" -}}
onboarding-plane-{{ .Release.Namespace }}
{{- end }}

{{- define "plane.selector" -}}
app.kubernetes.io/name: onboarding-plane
{{- end }}

{{- define "plane.labels" -}}
{{ include "plane.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end }}

{{- define "plane.endpoint" -}}
{{- $host := required "set advertise.host to the name or address at which hosts reach the plane" .Values.advertise.host -}}
{{- if contains ":" $host }}[{{ $host }}]{{ else }}{{ $host }}{{ end }}:{{ int .Values.advertise.port }}
{{- end }}

{{/* Binds a role to the plane: (dict "root" $ "kind" ROLE-KIND "name" ROLE "namespace" OPTIONAL). */}}
{{- define "plane.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if .namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "plane.labels" .root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: onboarding-plane
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}

{{/* The Istio policies that an ExternalWorkload's status counts. */}}
{{- define "plane.policyRules" -}}
- apiGroups: [security.istio.io]
  resources: [authorizationpolicies, peerauthentications, requestauthentications]
  verbs: [list, watch]
- apiGroups: [networking.istio.io]
  resources: [destinationrules, sidecars, envoyfilters, proxyconfigs]
  verbs: [list, watch]
- apiGroups: [telemetry.istio.io]
  resources: [telemetries]
  verbs: [list, watch]
- apiGroups: [extensions.istio.io]
  resources: [wasmplugins]
  verbs: [list, watch]
{{- end }}

{{/* The names of the pull secrets that Istio's injectors give to pods, as a JSON list. */}}
{{- define "plane.meshPullSecrets" -}}
{{- $names := .Values.sidecarImage.meshPullSecrets | default list }}
{{- range (lookup "v1" "ConfigMap" .Values.istio.namespace "").items }}
{{- if and (hasPrefix "istio-sidecar-injector" .metadata.name) .data }}
{{- range get .data "values" | fromJson | dig "global" "imagePullSecrets" list }}
{{- if kindIs "string" . }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- $names | uniq | sortAlpha | toJson }}
{{- end }}

{{/* What a team may read of its hosts. A JoinToken holds only a hash. */}}
{{- define "plane.viewerRules" -}}
- apiGroups: [runtime.onboarding.tetrate.io]
  resources: [workloadautoregistrations]
  verbs: [get, list, watch]
- apiGroups: [onboarding.mesh.internal]
  resources: [absenthosts, agentrollouts, jointokens, sidecarrollouts]
  verbs: [get, list, watch]
- apiGroups: [authorization.onboarding.tetrate.io]
  resources: [onboardingpolicies]
  verbs: [get, list, watch]
- apiGroups: [networking.istio.io]
  resources: [workloadgroups, workloadentries]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [get, list, watch]
{{- end }}
