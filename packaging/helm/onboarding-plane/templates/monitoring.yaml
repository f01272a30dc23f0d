{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: onboarding-plane
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "plane.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "plane.selector" . | nindent 6 }}
  podMetricsEndpoints:
    # A series' namespace is its group's, not the pod's.
    - {port: health, honorLabels: true}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: onboarding-plane
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "plane.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
