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
{{- if .Values.monitoring.scrapeHosts }}
---
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata:
  name: onboarding-hosts
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "plane.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  httpSDConfigs:
    - url: http://onboarding-plane-discovery.{{ .Release.Namespace }}.svc:9082/targets
      refreshInterval: 30s
      authorization:
        type: Bearer
        credentials: {name: onboarding-plane-discovery, key: token}
  # The alerts and the Grafana dashboard know the hosts by this name.
  relabelings:
    - {action: replace, targetLabel: job, replacement: onboarding-hosts}
{{- end }}
{{- if .Values.monitoring.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: onboarding-plane-grafana
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "plane.labels" . | fromYaml) .Values.monitoring.labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  onboarding-hosts.json: {{ .Files.Get "grafana.json" | toJson }}
{{- end }}
