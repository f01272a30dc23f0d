apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata:
  annotations:
    proxy.istio.io/health-checks-enabled: "true"
  creationTimestamp: "2026-12-26T11:37:43Z"
  generation: 1
  labels:
    app: web
    onboarding.mesh.internal/group: web
    security.istio.io/tlsMode: istio
    service.istio.io/canonical-name: web
    service.istio.io/canonical-revision: latest
  name: web-azure-0b1f6471-1bf0-4dda-aec3-111122223333-compute-02aab8a4-74ef-476e-8182-000000000002
  namespace: shop
  ownerReferences:
  - apiVersion: runtime.onboarding.tetrate.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: WorkloadAutoRegistration
    name: web-azure-0b1f6471-1bf0-4dda-aec3-111122223333-compute-02aab8a4-74ef-476e-8182-000000000002
    uid: 5960d2d7-a4a4-49d7-91d2-f16453dcc871
  resourceVersion: "429"
  uid: 0418cf54-20c1-4456-b6a2-19f3af56bb99
spec:
  address: 127.104.48.3
  labels:
    app: web
    security.istio.io/tlsMode: istio
    service.istio.io/canonical-name: web
    service.istio.io/canonical-revision: latest
  locality: eastus/eastus-1
  ports:
    grpc: 26672
  serviceAccount: web
  weight: 1
status:
  conditions:
  - lastTransitionTime: "2026-12-26T11:38:02.338020621Z"
    reason: Serving
    status: "True"
    type: Healthy
