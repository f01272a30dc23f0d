apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata:
  annotations:
    proxy.istio.io/health-checks-enabled: "true"
  creationTimestamp: "2026-12-26T11:37:41Z"
  generation: 1
  labels:
    app: web
    onboarding.mesh.internal/group: web
    security.istio.io/tlsMode: istio
    service.istio.io/canonical-name: web
    service.istio.io/canonical-revision: latest
  name: web-token-vm-c5111a
  namespace: shop
  ownerReferences:
  - apiVersion: runtime.onboarding.tetrate.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: WorkloadAutoRegistration
    name: web-token-vm-c5111a
    uid: 25abdacc-c7ce-466a-88bd-2f7abba482a0
  resourceVersion: "437"
  uid: 75fd8a83-8bd5-4932-b278-175b1522e34f
spec:
  address: 127.104.48.1
  labels:
    app: web
    security.istio.io/tlsMode: istio
    service.istio.io/canonical-name: web
    service.istio.io/canonical-revision: latest
  ports:
    grpc: 26672
  serviceAccount: web
  weight: 1
status:
  conditions:
  - lastTransitionTime: "2026-12-26T11:38:03.875624450Z"
    message: the host is cordoned by admin
    reason: Cordoned
    status: "False"
    type: Healthy
