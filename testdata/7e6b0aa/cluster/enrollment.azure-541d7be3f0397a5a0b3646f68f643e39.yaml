apiVersion: onboarding.mesh.internal/v1alpha1
kind: Enrollment
metadata:
  creationTimestamp: "2026-12-26T11:37:41Z"
  generation: 1
  name: azure-541d7be3f0397a5a0b3646f68f643e39
  namespace: onboarding-system
  resourceVersion: "348"
  uid: aa987399-614d-4a58-aaf9-16d6bb43de64
spec:
  cloud:
    addresses:
    - ip: 127.77.0.3
      type: VPC
    azure:
      resourceId: /subscriptions/0b1f6471-1bf0-4dda-aec3-111122223333/resourceGroups/Ledger-RG/providers/Microsoft.Compute/virtualMachines/vm-2
      subnets:
      - name: apps
        virtualNetwork:
          name: shared-vnet
          resourceGroup: network-rg
    bootDisk: d15c0000-0000-0000-0000-000000000002
    locality: eastus/eastus-1
    lookedUp: true
  group: web
  host: web-azure-0b1f6471-1bf0-4dda-aec3-111122223333-compute-02aab8a4-74ef-476e-8182-000000000002
  identity:
    azure:
      compute:
        instanceId: 02aab8a4-74ef-476e-8182-000000000002
        name: vm-2
      region: eastus
      resourceGroup: ledger-rg
      subscription: 0b1f6471-1bf0-4dda-aec3-111122223333
  namespace: shop
  publicKey: MG5wf5B+MWG4abdxF/Glca6pvCMvpfCftT5LLrLflxk=
