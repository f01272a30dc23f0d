apiVersion: runtime.onboarding.tetrate.io/v1alpha1
kind: WorkloadAutoRegistration
metadata:
  creationTimestamp: "2026-12-26T11:37:43Z"
  generation: 2
  labels:
    onboarding.mesh.internal/group: web
  name: web-azure-0b1f6471-1bf0-4dda-aec3-111122223333-compute-02aab8a4-74ef-476e-8182-000000000002
  namespace: shop
  ownerReferences:
  - apiVersion: networking.istio.io/v1
    blockOwnerDeletion: true
    controller: true
    kind: WorkloadGroup
    name: web
    uid: 5fdacaa6-99c9-4f5c-b501-82d14113c443
  resourceVersion: "454"
  uid: 5960d2d7-a4a4-49d7-91d2-f16453dcc871
spec:
  identity:
    azure:
      compute:
        instanceId: 02aab8a4-74ef-476e-8182-000000000002
        name: vm-2
      region: eastus
      resourceGroup: ledger-rg
      subscription: 0b1f6471-1bf0-4dda-aec3-111122223333
  registration:
    agent:
      version: 7e6b0aa
    host:
      addresses:
      - ip: 127.104.48.3
        type: VPC
      locality: eastus/eastus-1
    settings:
      connectedOver: VPC
    sidecar:
      istio:
        revision: default
        version: 1.40.2
status:
  activeAgentConnection:
    connectedTo: plane-0
    instance: 3fc9e278ae5b1124c6cec6052066012a
    since: "2026-12-26T11:37:41.979594Z"
  address: 127.104.48.3
  certificateRoot: 5725063520d7a4a9acb873ddb5cf797ee54e0cf90cb1bc8995b12b744f7932f4
  conditions:
  - lastTransitionTime: "2026-12-26T11:37:43Z"
    observedGeneration: 2
    reason: ConnectionEstablished
    status: "True"
    type: AgentConnected
  - lastTransitionTime: "2026-12-26T11:38:02Z"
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
    provenServiceAccount: web
    running: adef55605ec6
    serviceAccount: web
    target: adef55605ec6
  warnings:
  - the cloud's API does not list address 127.104.48.3 for this host
