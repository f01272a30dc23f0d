{{- if eq .Values.allNamespaces (not (empty .Values.namespaces)) }}
{{- fail "either list the namespaces that hosts may join in `namespaces`, or set allNamespaces=true" }}
{{- end }}
{{- $name := include "plane.outsideName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: onboarding-plane
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "plane.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
# The plane's own state.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: onboarding-plane
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "plane.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, watch, create, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [onboarding.mesh.internal]
    resources: [enrollments, groupstates]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
{{ include "plane.binding" (dict "root" . "kind" "Role" "name" "onboarding-plane" "namespace" .Release.Namespace) }}
---
# The mesh's configuration, from which boot configs are computed.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-mesh
  namespace: {{ quote .Values.istio.namespace }}
  labels:
    {{- include "plane.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: [get, list, watch]
  {{- with include "plane.meshPullSecrets" . | fromJsonArray }}
  # By name only: Istio's CA keeps its key in this namespace.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson . }}
    verbs: [get]
  {{- end }}
  {{- include "plane.policyRules" . | nindent 2 }}
---
{{ include "plane.binding" (dict "root" . "kind" "Role" "name" (print $name "-mesh") "namespace" .Values.istio.namespace) }}
---
# Namespace labels and revision tags, which choose a group's Istio revision, and the mesh roots if no ConfigMap has them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-revisions
  labels:
    {{- include "plane.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [get, list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [clustertrustbundles]
    verbs: [get]
  # An act on a whole machine needs rights in the namespace of each of its workloads.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
{{ include "plane.binding" (dict "root" . "kind" "ClusterRole" "name" (print $name "-revisions")) }}
---
# What the plane does in a namespace that it serves. Bound only there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-hosts
  labels:
    {{- include "plane.labels" . | nindent 4 }}
rules:
  - apiGroups: [networking.istio.io]
    resources: [workloadgroups, workloadentries]
    verbs: [get, list, watch, create, update, patch, delete]
  # With Services, these say which of a host's ports get requests.
  - apiGroups: [networking.istio.io]
    resources: [serviceentries]
    verbs: [get, list, watch]
  - apiGroups: [networking.istio.io]
    resources: [workloadentries/status]
    verbs: [get, update, patch]
  - apiGroups: [networking.istio.io]
    resources: [workloadgroups/finalizers]
    verbs: [update]
  - apiGroups: [runtime.onboarding.tetrate.io]
    resources: [workloadautoregistrations]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [runtime.onboarding.tetrate.io]
    resources: [workloadautoregistrations/status, workloadautoregistrations/finalizers]
    verbs: [get, update, patch]
  - apiGroups: [onboarding.mesh.internal]
    resources: [jointokens]
    verbs: [get, list, watch, patch, delete]
  # For declared tokens. The plane can neither read nor change a team's Secrets.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [onboarding.mesh.internal]
    resources: [agentrollouts, sidecarrollouts]
    verbs: [get, list, watch]
  - apiGroups: [onboarding.mesh.internal]
    resources: [hostrequests]
    verbs: [get, list, watch, delete]
  - apiGroups: [onboarding.mesh.internal]
    resources: [absenthosts]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [onboarding.mesh.internal]
    resources: [jointokens/status, agentrollouts/status, sidecarrollouts/status, hostrequests/status]
    verbs: [get, update, patch]
  - apiGroups: [authorization.onboarding.tetrate.io]
    resources: [onboardingpolicies]
    verbs: [get, list, watch]
  - apiGroups: [authorization.onboarding.tetrate.io]
    resources: [onboardingpolicies/status]
    verbs: [update, patch]
  - apiGroups: [networking.gloo.solo.io]
    resources: [externalworkloads]
    verbs: [get, list, watch]
  - apiGroups: [networking.gloo.solo.io]
    resources: [externalworkloads/status]
    verbs: [update, patch]
  {{- include "plane.policyRules" . | nindent 2 }}
  # An ExternalWorkload yields one of each.
  - apiGroups: [""]
    resources: [services, serviceaccounts]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
{{- range .Values.namespaces | default (list "") }}
---
{{ include "plane.binding" (dict "root" $ "kind" "ClusterRole" "name" (print $name "-hosts") "namespace" .) }}
{{- end }}
