apiVersion: onboarding.mesh.internal/v1alpha1
kind: Enrollment
metadata:
  creationTimestamp: "2026-12-26T11:37:39Z"
  generation: 2
  name: token-c5111a43c448cda70a38f4dc9560e17b
  namespace: onboarding-system
  resourceVersion: "442"
  uid: 65107e10-c1e8-4f39-8a75-e1c93265f24b
spec:
  cordoned: true
  group: web
  host: web-token-vm-c5111a
  identity:
    joinToken:
      key: c5111a43c448cda70a38f4dc9560e17b
      token: 26c7zj44od
  namespace: shop
  publicKey: Wttacz6pSwHzLrDUT5sgI0MXKaHVfemN4JL+y0QgFYA=
