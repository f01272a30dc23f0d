apiVersion: v1
kind: Service
metadata:
  name: onboarding-plane
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "plane.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  externalTrafficPolicy: {{ .Values.service.externalTrafficPolicy }}
  {{- end }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    {{- include "plane.selector" . | nindent 4 }}
  ports:
    # Istio's gateways read the protocol from the port's name.
    - name: {{ if .Values.tls.plaintext }}http2{{ else }}tls{{ end }}
      port: {{ .Values.service.port | default .Values.advertise.port | int }}
      targetPort: hosts
---
# Prometheus finds the hosts here. It is apart from the Service above, which is open to the hosts' networks.
apiVersion: v1
kind: Service
metadata:
  name: onboarding-plane-discovery
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "plane.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "plane.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9082, targetPort: health}
