{{- $name := include "plane.outsideName" . }}
# Lets a team see the hosts of a namespace. Everybody with `view` has it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-viewer
  labels:
    {{- include "plane.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  {{- include "plane.viewerRules" . | nindent 2 }}
---
# Lets a team run the hosts of a namespace: read their logs, act on them, and let more machines join.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-operator
  labels:
    {{- include "plane.labels" . | nindent 4 }}
    {{- if (.Values.rbac).aggregateToEdit }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
rules:
  {{- include "plane.viewerRules" . | nindent 2 }}
  - apiGroups: [onboarding.mesh.internal]
    resources: [hostrequests]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [onboarding.mesh.internal]
    resources: [agentrollouts, jointokens, sidecarrollouts]
    verbs: [create, update, patch, delete]
  - apiGroups: [authorization.onboarding.tetrate.io]
    resources: [onboardingpolicies]
    verbs: [create, update, patch, delete]
  - apiGroups: [networking.istio.io]
    resources: [workloadgroups]
    verbs: [create, update, patch, delete]
---
# The audit log names whoever a request or a stamp names, so nobody may give another's name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-authors
  labels:
    {{- include "plane.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [onboarding.mesh.internal], apiVersions: ["*"], operations: [CREATE], resources: [hostrequests]}
      - {apiGroups: [onboarding.mesh.internal], apiVersions: ["*"], operations: [UPDATE], resources: [agentrollouts, enrollments, jointokens, sidecarrollouts]}
  matchConditions:
    # The plane stamps an enrollment with the name from a request. Another plane has a policy of its own.
    - name: not-a-plane
      expression: >-
        request.resource.resource != 'enrollments' || request.namespace == '{{ .Release.Namespace }}' &&
        request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:onboarding-plane'
  variables:
    - name: now
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: before
      expression: "oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
  validations:
    - expression: request.resource.resource != 'hostrequests' || object.spec.requester == request.userInfo.username
      messageExpression: "'spec.requester must be your own name, which is ' + request.userInfo.username"
      reason: Forbidden
    - expression: >-
        request.resource.resource != 'hostrequests' || !has(object.spec.requesterDetails) ||
        object.spec.requesterDetails.?uid.orValue('') == request.userInfo.?uid.orValue('') &&
        object.spec.requesterDetails.?groups.orValue([]) == request.userInfo.?groups.orValue([]) &&
        object.spec.requesterDetails.?extra.orValue({}) == request.userInfo.?extra.orValue({})
      message: spec.requesterDetails must be your own, as `kubectl auth whoami` shows them
      reason: Forbidden
    - expression: >-
        variables.now.all(key, !key.startsWith('onboarding.mesh.internal/last-action') || key in variables.before && variables.before[key] == variables.now[key]) ||
        variables.now[?'onboarding.mesh.internal/last-action-by'].orValue('') == request.userInfo.username
      messageExpression: "'to change the annotations onboarding.mesh.internal/last-action*, set last-action-by to your own name, which is ' + request.userInfo.username"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-authors
  labels:
    {{- include "plane.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-authors
  validationActions: [Deny]
