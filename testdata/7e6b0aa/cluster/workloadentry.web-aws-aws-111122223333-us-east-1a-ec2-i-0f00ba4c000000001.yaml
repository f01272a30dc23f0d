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
  name: web-aws-aws-111122223333-us-east-1a-ec2-i-0f00ba4c000000001
  namespace: shop
  ownerReferences:
  - apiVersion: runtime.onboarding.tetrate.io/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: WorkloadAutoRegistration
    name: web-aws-aws-111122223333-us-east-1a-ec2-i-0f00ba4c000000001
    uid: 0d72ed24-86e5-488e-ae23-26daabbbf83e
  resourceVersion: "409"
  uid: 4a9b274c-73be-4e75-ab56-7bb2c4c7d146
spec:
  address: 127.104.48.2
  labels:
    app: web
    security.istio.io/tlsMode: istio
    service.istio.io/canonical-name: web
    service.istio.io/canonical-revision: latest
  locality: us-east-1/us-east-1a
  ports:
    grpc: 26672
  serviceAccount: web
  weight: 1
status:
  conditions:
  - lastTransitionTime: "2026-12-26T11:37:57.054481826Z"
    reason: Serving
    status: "True"
    type: Healthy
