# Where hosts reach the plane. It goes into the plane's certificate, into join
# tokens and into user data.
advertise:
  # Required: a DNS name or an IP address.
  host: ""
  # The port that hosts connect to.
  port: 15443
  # More names for the certificate, such as the one that hosts used before a move.
  aliases: []
  # PEM roots of the advertised endpoint, when neither the plane's own CA nor a
  # public one signed its certificate.
  trustBundle: ""

# The namespaces that hosts may join. They must exist. The plane can mint a
# token for any service account in them, so list no more than you need.
namespaces: []
# Serve every namespace instead, kube-system too.
allNamespaces: false

tls:
  # A kubernetes.io/tls Secret. Without one the plane keeps a CA of its own.
  secretName: ""
  # Serve without TLS, behind a gateway that terminates it.
  plaintext: false

istio:
  # The namespace in which istiod runs.
  namespace: istio-system
  # [REVISION=]HOST:PORT at which hosts reach istiod directly. Without any,
  # sidecars go through the plane's tunnel.
  addresses: []
  # [REVISION=]HOST:PORT that the tunnel dials, when not istiod's Service.
  upstreams: []

# This cluster's name in an ExternalWorkload's connectedClusters. By default it is Istio's cluster id.
clusterName: ""

# The mode of a group that chooses none: transparent or explicit.
defaultMode: transparent

# The cloud accounts and OIDC issuers to trust: the content of --identity-config.
identity: {}
# A Secret with the credential files that `identity` names, mounted at /etc/onboarding-plane/credentials.
identitySecret: ""

# Where the sidecars that hosts download come from: see docs/sidecar-sources.md.
sidecarImage:
  # Take them from the proxy image that the injector names. By default this is
  # on unless sidecarReleases or sidecarVolume is set.
  enabled: null
  # kubernetes.io/dockerconfigjson Secrets in the plane's namespace.
  pullSecrets: []
  # Those of Istio's global.imagePullSecrets that the plane may read in Istio's namespace.
  # Helm finds them itself. List them for a tool that only renders the chart.
  meshPullSecrets: []
  # PEM roots of a registry that has a private CA.
  caBundle: ""
  # Each {from, to}: images whose names start with `from` are pulled from `to`.
  mirrors: []
  # Registries and paths, beside the mesh's own, that a group's sidecar.istio.io/proxyImage may name.
  allowed: []
# istio-sidecar packages to download, each {version, architecture, sha256, url}.
sidecarReleases: []
# A volume, in a pod's own syntax, that holds istio-sidecar packages.
sidecarVolume: {}
# A volume that holds releases of the agent beside the image's own, each in a directory: see docs/agent-updates.md.
agentReleaseVolume: {}

# More flags for `onboarding-plane serve`, such as --lost-after=10s.
extraArgs: []
# More environment variables for the plane's container.
extraEnv: []
# More volumes for the plane's pod.
extraVolumes: []
# More volume mounts for the plane's container.
extraVolumeMounts: []

# Which definitions to install. Helm itself skips one that somebody else owns.
# A tool that only renders the chart, as Argo CD does, cannot: turn it off here.
crds:
  # The CRDs of onboarding.mesh.internal.
  own: true
  # Tetrate's OnboardingPolicy and WorkloadAutoRegistration.
  tetrate: true
  # Gloo's ExternalWorkload.
  gloo: true

# Objects for the Prometheus Operator, whose definitions must be installed.
monitoring:
  # A PodMonitor for the plane's own metrics.
  podMonitor: false
  # A PrometheusRule that holds alerts.yaml.
  alerts: false
  # A ScrapeConfig for the hosts' sidecars.
  scrapeHosts: false
  # A ConfigMap that holds grafana.json, for Grafana's sidecar. It needs no operator.
  grafanaDashboard: false
  # The labels by which your Prometheus selects them.
  labels: {}

rbac:
  # Let everybody with `edit` in a namespace run its hosts, read their logs and let more machines join.
  aggregateToEdit: false

# How many replicas of the plane to run.
replicas: 2

image:
  # The plane's image, without a tag.
  repository: onboarding-plane
  # The image's tag. Defaults to the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  # The container's imagePullPolicy.
  pullPolicy: IfNotPresent
  # The pod's imagePullSecrets.
  pullSecrets: []

service:
  # The type of the Service that hosts connect to.
  type: LoadBalancer
  # The Service's port. Defaults to advertise.port.
  port: null
  # Annotations for the Service, such as your cloud's for an internal load balancer.
  annotations: {}
  # Local keeps the host's source address, which a token's ranges are checked against.
  externalTrafficPolicy: Local
  # The CIDRs from which the load balancer accepts connections.
  loadBalancerSourceRanges: []

serviceAccount:
  # For cloud credentials: IRSA, GKE Workload Identity or Azure Workload Identity, for which the pod also gets its label. See docs/identity.
  annotations: {}

# Leave the pod's user and groups for the cluster to assign, as OpenShift demands.
# By default this is on where the cluster serves OpenShift's API.
assignedUserIDs: null

# More labels for the plane's pods.
podLabels: {}
# More annotations for the plane's pods.
podAnnotations: {}
# The container's resource requests and limits.
resources:
  requests:
    # The CPU that each replica requests.
    cpu: 100m
    # The memory that each replica requests. Raise it for thousands of hosts: see docs/performance.md.
    memory: 256Mi
# The pod's node selector.
nodeSelector: {}
# The pod's affinity rules.
affinity: {}
# The pod's tolerations.
tolerations: []
# The pod's priority class.
priorityClassName: ""
