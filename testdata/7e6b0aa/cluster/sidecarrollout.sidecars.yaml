apiVersion: onboarding.mesh.internal/v1alpha1
kind: SidecarRollout
metadata:
  creationTimestamp: "2026-12-26T11:37:48Z"
  generation: 1
  name: sidecars
  namespace: shop
  resourceVersion: "435"
  uid: 07f4e36e-c626-4958-9ac5-f7f375958f36
spec:
  canary: 1
  groups:
  - web
  maxUnavailable: 100%
  readyTimeout: 2m
  soak: 1s
  version: 1.40.2
status:
  groups:
  - hosts: 3
    name: web
    phase: Complete
    previousVersion: 1.40.1
    provenVersion: 1.40.2
    updated: 3
    version: 1.40.2
  hosts: 3
  message: 'web: Complete'
  observedGeneration: 1
  phase: Complete
  updated: 3
