apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: onboarding-plane
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "plane.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "plane.selector" . | nindent 6 }}
