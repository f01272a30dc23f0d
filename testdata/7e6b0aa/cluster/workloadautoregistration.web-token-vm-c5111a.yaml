apiVersion: runtime.onboarding.tetrate.io/v1alpha1
kind: WorkloadAutoRegistration
metadata:
  creationTimestamp: "2026-12-26T11:37:41Z"
  generation: 3
  labels:
    onboarding.mesh.internal/group: web
  name: web-token-vm-c5111a
  namespace: shop
  ownerReferences:
  - apiVersion: networking.istio.io/v1
    blockOwnerDeletion: true
    controller: true
    kind: WorkloadGroup
    name: web
    uid: 5fdacaa6-99c9-4f5c-b501-82d14113c443
  resourceVersion: "451"
  uid: 25abdacc-c7ce-466a-88bd-2f7abba482a0
spec:
  identity:
    joinToken:
      key: c5111a43c448cda70a38f4dc9560e17b
      token: 26c7zj44od
  registration:
    agent:
      version: 7e6b0aa
    host:
      addresses:
      - ip: 127.104.48.1
        type: VPC
      - ip: 192.0.2.2
        type: INTERNET
    settings:
      connectedOver: VPC
    sidecar:
      istio:
        revision: default
        version: 1.40.2
status:
  activeAgentConnection:
    connectedTo: plane-0
    instance: 25f124945c9ebe5d11f732c177f3de52
    since: "2026-12-26T11:37:39.991688Z"
  address: 127.104.48.1
  certificateRoot: 5725063520d7a4a9acb873ddb5cf797ee54e0cf90cb1bc8995b12b744f7932f4
  conditions:
  - lastTransitionTime: "2026-12-26T11:37:41Z"
    observedGeneration: 3
    reason: ConnectionEstablished
    status: "True"
    type: AgentConnected
  - lastTransitionTime: "2026-12-26T11:38:03Z"
    message: an operator cordoned the host; undo that with `onboarding-plane uncordon`
    observedGeneration: 3
    reason: Cordoned
    status: "False"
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
