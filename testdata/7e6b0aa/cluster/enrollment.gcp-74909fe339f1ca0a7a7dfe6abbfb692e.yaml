apiVersion: onboarding.mesh.internal/v1alpha1
kind: Enrollment
metadata:
  creationTimestamp: "2026-12-26T11:37:40Z"
  generation: 1
  name: gcp-74909fe339f1ca0a7a7dfe6abbfb692e
  namespace: onboarding-system
  resourceVersion: "330"
  uid: 309d8db7-7145-48f5-8845-d3b8653c8bd2
spec:
  cloud:
    addresses:
    - ip: 127.77.0.4
      type: VPC
    bootDisk: "7003"
    gcp: {}
    locality: us-central1/us-central1-a
    lookedUp: true
  group: ledger
  host: ledger-gcp-ledger-prod-us-central1-a-gce-9007199254740000003
  identity:
    gcp:
      gce:
        instanceId: "9007199254740000003"
        name: vm-3
        serviceAccount: ledger@shared-accounts.iam.gserviceaccount.com
      projectId: ledger-prod
      projectNumber: "704024691099"
      region: us-central1
      zone: us-central1-a
  namespace: shop
  publicKey: zNViC9bg2XRKm3WyASNgpJR9FbrbwwiUhtx0IajiJxI=
