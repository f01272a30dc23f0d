apiVersion: networking.istio.io/v1
kind: WorkloadGroup
metadata:
  creationTimestamp: "2026-12-26T11:37:39Z"
  generation: 1
  name: web
  namespace: shop
  resourceVersion: "313"
  uid: 5fdacaa6-99c9-4f5c-b501-82d14113c443
spec:
  metadata:
    annotations:
      inject.istio.io/templates: grpc-agent
    labels:
      app: web
      security.istio.io/tlsMode: istio
  template:
    ports:
      grpc: 26672
    serviceAccount: web
