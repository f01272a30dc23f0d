apiVersion: networking.gloo.solo.io/v2alpha1
kind: ExternalWorkload
metadata:
  annotations:
    inject.istio.io/templates: grpc-agent
  creationTimestamp: "2026-12-26T11:37:39Z"
  generation: 1
  labels:
    app: ledger
  name: ledger
  namespace: shop
  resourceVersion: "324"
  uid: ed360d39-ebe1-47cc-8ed6-e51bda0f4c26
spec:
  connectedClusters:
    lab: shop
  identitySelector:
    gcp:
    - serviceAccount: ledger@shared-accounts.iam.gserviceaccount.com
    joinToken:
      enable: true
  ports:
  - name: api
    number: 5000
    protocol: GRPC
status:
  common:
    observedGeneration: 1
    state: ACCEPTED
  groupNamespace: shop
  numAppliedPolicies:
    security.istio.io/v1, Kind=PeerAuthentication: 1
  ownedByWorkspace: shop
