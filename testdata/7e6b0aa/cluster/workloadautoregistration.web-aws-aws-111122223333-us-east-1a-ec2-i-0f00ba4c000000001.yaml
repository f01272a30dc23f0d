apiVersion: runtime.onboarding.tetrate.io/v1alpha1
kind: WorkloadAutoRegistration
metadata:
  creationTimestamp: "2026-12-26T11:37:41Z"
  generation: 3
  labels:
    onboarding.mesh.internal/group: web
  name: web-aws-aws-111122223333-us-east-1a-ec2-i-0f00ba4c000000001
  namespace: shop
  ownerReferences:
  - apiVersion: networking.istio.io/v1
    blockOwnerDeletion: true
    controller: true
    kind: WorkloadGroup
    name: web
    uid: 5fdacaa6-99c9-4f5c-b501-82d14113c443
  resourceVersion: "449"
  uid: 0d72ed24-86e5-488e-ae23-26daabbbf83e
spec:
  identity:
    aws:
      account: "111122223333"
      ec2:
        instanceId: i-0f00ba4c000000001
      partition: aws
      region: us-east-1
      zone: us-east-1a
  registration:
    agent:
      version: 7e6b0aa
    host:
      addresses:
      - ip: 127.104.48.2
        type: VPC
      locality: us-east-1/us-east-1a
    settings:
      connectedOver: VPC
    sidecar:
      istio:
        revision: default
        version: 1.40.2
status:
  activeAgentConnection:
    connectedTo: plane-0
    instance: 38b19d8f3d1169ff6f254ff08a8ab33c
    since: "2026-12-26T11:37:40.147898Z"
  address: 127.104.48.2
  certificateRoot: 5725063520d7a4a9acb873ddb5cf797ee54e0cf90cb1bc8995b12b744f7932f4
  conditions:
  - lastTransitionTime: "2026-12-26T11:37:41Z"
    observedGeneration: 3
    reason: ConnectionEstablished
    status: "True"
    type: AgentConnected
  - lastTransitionTime: "2026-12-26T11:37:57Z"
    observedGeneration: 3
    reason: Serving
    status: "True"
    type: Healthy
  meshRoots:
  - 5725063520d7a4a9acb873ddb5cf797ee54e0cf90cb1bc8995b12b744f7932f4
  observedGeneration: 3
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
  - the cloud's API does not list address 127.104.48.2 for this host
