apiVersion: authorization.onboarding.tetrate.io/v1alpha1
kind: OnboardingPolicy
metadata:
  creationTimestamp: "2026-12-26T11:37:39Z"
  generation: 1
  name: clouds
  namespace: shop
  resourceVersion: "325"
  uid: 17e2bb37-f60d-49bd-aad7-14259b2ee68f
spec:
  allow:
  - onboardTo:
    - workloadGroupSelector: {}
    workloads:
    - aws:
        accounts:
        - "111122223333"
        ec2: {}
    - azure:
        subscriptions:
        - 0b1f6471-1bf0-4dda-aec3-111122223333
status:
  conditions:
  - lastTransitionTime: "2026-12-26T11:37:39Z"
    message: ""
    observedGeneration: 1
    reason: InEffect
    status: "True"
    type: Effective
  observedGeneration: 1
  selectedGroups: 2
