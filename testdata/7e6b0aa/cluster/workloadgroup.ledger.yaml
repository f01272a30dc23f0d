apiVersion: networking.istio.io/v1
kind: WorkloadGroup
metadata:
  annotations:
    onboarding.mesh.internal/made-for: shop/ledger
  creationTimestamp: "2026-12-26T11:37:39Z"
  generation: 1
  labels:
    app: ledger
  name: ledger
  namespace: shop
  ownerReferences:
  - apiVersion: networking.gloo.solo.io/v2alpha1
    controller: true
    kind: ExternalWorkload
    name: ledger
    uid: ed360d39-ebe1-47cc-8ed6-e51bda0f4c26
  resourceVersion: "323"
  uid: c918912b-afa3-4c0f-8c43-ffa2c801dd08
spec:
  metadata:
    annotations:
      inject.istio.io/templates: grpc-agent
    labels:
      app: ledger
      onboarding.mesh.internal/external-workload: ledger
  template:
    ports:
      api: 5000
    serviceAccount: ledger
