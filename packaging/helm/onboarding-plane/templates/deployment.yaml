{{- if and .Values.tls.plaintext .Values.tls.secretName }}
{{- fail "tls.plaintext and tls.secretName exclude each other; give the Secret to the gateway that ends TLS" }}
{{- end }}
{{- if and .Values.tls.plaintext (ne .Values.service.type "ClusterIP") }}
{{- fail "tls.plaintext would expose the plane without TLS; set service.type=ClusterIP and put a gateway in front" }}
{{- end }}
{{- $settings := or .Values.advertise.trustBundle .Values.identity .Values.sidecarImage.caBundle }}
{{- $assignedIDs := .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- if kindIs "bool" .Values.assignedUserIDs }}
{{- $assignedIDs = .Values.assignedUserIDs }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: onboarding-plane
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "plane.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  selector:
    matchLabels:
      {{- include "plane.selector" . | nindent 6 }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        {{- /* Hosts need the plane to get into the mesh, so it stays outside. */}}
        {{- $own := include "plane.labels" . | fromYaml }}
        {{- /* AKS gives a pod its service account's identity only with this label. */}}
        {{- $azure := ternary (dict "azure.workload.identity/use" "true") dict (hasKey (.Values.serviceAccount.annotations | default dict) "azure.workload.identity/client-id") }}
        {{- merge $own .Values.podLabels $azure (dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none") | toYaml | nindent 8 }}
      annotations:
        {{- $sum := list .Values.advertise.trustBundle .Values.identity .Values.sidecarImage.caBundle | toJson | sha256sum }}
        {{- merge (dict "checksum/settings" $sum) .Values.podAnnotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "9082") | toYaml | nindent 8 }}
    spec:
      serviceAccountName: onboarding-plane
      securityContext:
        runAsNonRoot: true
        {{- if not $assignedIDs }}
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: plane
          {{- if .Values.image.digest }}
          image: {{ printf "%s@%s" .Values.image.repository .Values.image.digest | quote }}
          {{- else }}
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          {{- end }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - {{ print "--advertise=" (include "plane.endpoint" .) | quote }}
            {{- with .Values.advertise.aliases }}
            - {{ print "--alias=" (join "," .) | quote }}
            {{- end }}
            - --plane-namespace={{ .Release.Namespace }}
            - --istio-namespace={{ .Values.istio.namespace }}
            {{- if .Values.allNamespaces }}
            - --all-namespaces
            {{- else }}
            - --namespaces={{ join "," .Values.namespaces }}
            {{- end }}
            {{- with .Values.istio.addresses }}
            - {{ print "--istiod-address=" (join "," .) | quote }}
            {{- end }}
            {{- with .Values.istio.upstreams }}
            - {{ print "--istiod-upstream=" (join "," .) | quote }}
            {{- end }}
            {{- with .Values.clusterName }}
            - {{ print "--cluster-name=" . | quote }}
            {{- end }}
            - --peer-address=$(POD_IP)
            - --default-mode={{ .Values.defaultMode }}
            - --package-dir=/usr/share/onboarding-plane/packages
            - --sidecar-cache=/var/cache/onboarding-plane
            {{- if kindIs "bool" .Values.sidecarImage.enabled }}
            - --sidecar-image={{ .Values.sidecarImage.enabled }}
            {{- end }}
            {{- range .Values.sidecarImage.pullSecrets }}
            - {{ print "--sidecar-pull-secret=" . | quote }}
            {{- end }}
            {{- if .Values.sidecarImage.caBundle }}
            - --sidecar-registry-ca=/etc/onboarding-plane/settings/registry-ca.pem
            {{- end }}
            {{- range .Values.sidecarImage.mirrors }}
            - {{ printf "--sidecar-mirror=%s=%s" .from .to | quote }}
            {{- end }}
            {{- range .Values.sidecarImage.allowed }}
            - {{ print "--sidecar-image-allow=" . | quote }}
            {{- end }}
            {{- range .Values.sidecarReleases }}
            - {{ printf "--sidecar-release=%s,%s,%s,%s" .version .architecture .sha256 .url | quote }}
            {{- end }}
            {{- if .Values.sidecarVolume }}
            - --sidecar-dir=/var/lib/onboarding-plane/sidecars
            {{- end }}
            {{- if .Values.agentReleaseVolume }}
            - --agent-release-dir=/var/lib/onboarding-plane/agent-releases
            {{- end }}
            {{- if .Values.tls.plaintext }}
            - --plaintext
            {{- end }}
            {{- if .Values.tls.secretName }}
            - --tls-cert=/etc/onboarding-plane/tls/tls.crt
            - --tls-key=/etc/onboarding-plane/tls/tls.key
            {{- end }}
            {{- if .Values.advertise.trustBundle }}
            - --trust-bundle=/etc/onboarding-plane/settings/trust-bundle.pem
            {{- end }}
            {{- if .Values.identity }}
            - --identity-config=/etc/onboarding-plane/settings/identity.yaml
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: hosts, containerPort: 15443}
            - {name: health, containerPort: 9082}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Lets the load balancer turn away first, so that hosts reconnect to another replica.
            preStop:
              sleep: {seconds: 5}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: cache, mountPath: /var/cache/onboarding-plane}
            {{- if $settings }}
            - {name: settings, mountPath: /etc/onboarding-plane/settings, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/onboarding-plane/tls, readOnly: true}
            {{- end }}
            {{- if .Values.identitySecret }}
            - {name: credentials, mountPath: /etc/onboarding-plane/credentials, readOnly: true}
            {{- end }}
            {{- if .Values.sidecarVolume }}
            - {name: sidecars, mountPath: /var/lib/onboarding-plane/sidecars, readOnly: true}
            {{- end }}
            {{- if .Values.agentReleaseVolume }}
            - {name: agent-releases, mountPath: /var/lib/onboarding-plane/agent-releases, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: cache
          emptyDir: {sizeLimit: 3Gi}
        {{- if $settings }}
        - name: settings
          configMap: {name: onboarding-plane-settings}
        {{- end }}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
        {{- with .Values.identitySecret }}
        - name: credentials
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
        {{- with .Values.sidecarVolume }}
        - name: sidecars
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with .Values.agentReleaseVolume }}
        - name: agent-releases
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "plane.selector" $ | nindent 14 }}
        {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
