apiVersion: runtime.onboarding.tetrate.io/v1alpha1
kind: WorkloadAutoRegistration
metadata:
  creationTimestamp: "2026-12-26T11:37:41Z"
  generation: 2
  labels:
    onboarding.mesh.internal/group: ledger
  name: ledger-gcp-ledger-prod-us-central1-a-gce-9007199254740000003
  namespace: shop
  ownerReferences:
  - apiVersion: networking.istio.io/v1
    blockOwnerDeletion: true
    controller: true
    kind: WorkloadGroup
    name: ledger
    uid: c918912b-afa3-4c0f-8c43-ffa2c801dd08
  resourceVersion: "450"
  uid: 4e69aa67-73fb-4365-9c01-80b63107f215
spec:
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
  registration:
    agent:
      version: 7e6b0aa
    host:
      addresses:
      - ip: 127.104.48.4
        type: VPC
      locality: us-central1/us-central1-a
    settings:
      connectedOver: VPC
    sidecar:
      istio:
        revision: default
        version: 1.40.1
status:
  activeAgentConnection:
    connectedTo: plane-0
    instance: 656bb75b8123801f325e11d1c4ee4e30
    since: "2026-12-26T11:37:40.172773Z"
  address: 127.104.48.4
  certificateRoot: 5725063520d7a4a9acb873ddb5cf797ee54e0cf90cb1bc8995b12b744f7932f4
  conditions:
  - lastTransitionTime: "2026-12-26T11:37:41Z"
    observedGeneration: 2
    reason: ConnectionEstablished
    status: "True"
    type: AgentConnected
  - lastTransitionTime: "2026-12-26T11:37:47Z"
    observedGeneration: 2
    reason: Serving
    status: "True"
    type: Healthy
  meshRoots:
  - 5725063520d7a4a9acb873ddb5cf797ee54e0cf90cb1bc8995b12b744f7932f4
  observedGeneration: 2
  planeRoots:
  - cd5479e3543c54bf02c1c32588885342376b4f6ab9c2268029bac5767caace2e
  - d4f997765795cd27c9df85ad962a5ac53cb32768a0d6d790b980742a1b8d8c25
  sidecar:
    provenRevision: default
    provenServiceAccount: ledger
    running: 6d697523f1ed
    serviceAccount: ledger
    target: 6d697523f1ed
  warnings:
  - the cloud's API does not list address 127.104.48.4 for this host
