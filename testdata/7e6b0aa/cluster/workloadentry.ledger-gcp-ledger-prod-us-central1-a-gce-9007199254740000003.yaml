apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata:
  annotations:
    proxy.istio.io/health-checks-enabled: "true"
  creationTimestamp: "2026-12-26T11:37:41Z"
  generation: 1
  labels:
    app: ledger
    onboarding.mesh.internal/external-workload: ledger
    onboarding.mesh.internal/group: ledger
    security.istio.io/tlsMode: istio
    service.istio.io/canonical-name: ledger
    service.istio.io/canonical-revision: latest
  name: ledger-gcp-ledger-prod-us-central1-a-gce-9007199254740000003
  namespace: shop
  ownerReferences:
  - apiVersion: runtime.onboarding.tetrate.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: WorkloadAutoRegistration
    name: ledger-gcp-ledger-prod-us-central1-a-gce-9007199254740000003
    uid: 4e69aa67-73fb-4365-9c01-80b63107f215
  resourceVersion: "377"
  uid: 4645fdba-4044-45e9-8196-15ee48a62ed5
spec:
  address: 127.104.48.4
  labels:
    app: ledger
    onboarding.mesh.internal/external-workload: ledger
    security.istio.io/tlsMode: istio
    service.istio.io/canonical-name: ledger
    service.istio.io/canonical-revision: latest
  locality: us-central1/us-central1-a
  ports:
    api: 5000
  serviceAccount: ledger
  weight: 1
status:
  conditions:
  - lastTransitionTime: "2026-12-26T11:37:47.981854886Z"
    reason: Serving
    status: "True"
    type: Healthy
