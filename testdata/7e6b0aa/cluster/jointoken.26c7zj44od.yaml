apiVersion: onboarding.mesh.internal/v1alpha1
kind: JoinToken
metadata:
  creationTimestamp: "2026-12-26T11:37:39Z"
  generation: 1
  name: 26c7zj44od
  namespace: shop
  resourceVersion: "327"
  uid: 7134e6d7-9eeb-4fa2-a55d-e11a841ff626
spec:
  allowedRanges:
  - 127.0.0.0/8
  expiresAt: "2026-12-26T12:37:39Z"
  group: web
  secretHash: 1ae411d01d5b0904dcb22df55555218aec0c0feeff9636e05d1196c9ad78a565
  uses: 2
status:
  recentKeys:
  - c5111a43c448cda70a38f4dc9560e17b
  used: 1
