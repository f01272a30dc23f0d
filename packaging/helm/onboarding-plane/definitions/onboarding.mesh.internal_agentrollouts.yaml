---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: agentrollouts.onboarding.mesh.internal
spec:
  group: onboarding.mesh.internal
  names:
    kind: AgentRollout
    listKind: AgentRolloutList
    plural: agentrollouts
    singular: agentrollout
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.updated
      name: Updated
      type: integer
    - jsonPath: .status.hosts
      name: Hosts
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: AgentRollout says which version of the agent the groups of its
          namespace should run, and how fast to get there.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: AgentRolloutSpec is a target and a pace.
            properties:
              attempt:
                description: Raise this to have hosts try again what they rolled back.
                format: int32
                minimum: 0
                type: integer
              canary:
                default: 1
                description: How many hosts of each group must pass their soak before
                  the rest start.
                format: int32
                minimum: 1
                type: integer
              groups:
                description: The names of the WorkloadGroups.
                items:
                  type: string
                maxItems: 256
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              maxUnavailable:
                anyOf:
                - type: integer
                - type: string
                default: 1
                description: How many hosts of each group, or what share such as 10%,
                  may be changing at once.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be at least 1, or a share from 1% to 100%
                  rule: 'type(self) == int ? self >= 1 : self.matches(''^(100|[1-9][0-9]?)%$'')'
              paused:
                description: While paused, no more hosts start to update.
                type: boolean
              readyTimeout:
                default: 2m
                description: How long a new agent may take to connect to the plane,
                  and to serve if the old one did.
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1s to 30m
                  rule: duration(self) >= duration('1s') && duration(self) <= duration('30m')
              soak:
                default: 1m
                description: How long a new agent must run without a crash to count.
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 30s, of up to 24h
                  rule: duration(self) >= duration('0s') && duration(self) <= duration('24h')
              version:
                description: The release, such as 1.2.3 or v1.2.3-rc1.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: must be the version of a release, such as 1.2.3
                  rule: self.matches('^v?[0-9][0-9A-Za-z.+~-]*$')
            required:
            - groups
            - version
            type: object
          status:
            description: 'SidecarRolloutStatus is a rollout''s progress: that of its
              worst group, and of each.'
            properties:
              draining:
                description: How many replaced sidecars still run.
                format: int32
                type: integer
              drainingConnections:
                description: About how many connections the replaced sidecars hold.
                format: int64
                type: integer
              groups:
                description: The progress of each group.
                items:
                  description: GroupRollout is the progress of one group.
                  properties:
                    draining:
                      description: How many replaced sidecars still run.
                      format: int32
                      type: integer
                    drainingConnections:
                      description: About how many connections the replaced sidecars
                        hold.
                      format: int64
                      type: integer
                    hosts:
                      description: How many hosts there are to update.
                      format: int32
                      type: integer
                    message:
                      description: What the rollout waits for, or why it has stopped.
                      type: string
                    name:
                      description: The name of the WorkloadGroup.
                      type: string
                    phase:
                      description: Complete, Progressing, Paused, Blocked or Halted.
                      type: string
                    previousVersion:
                      description: The version to which an undo returns.
                      type: string
                    provenVersion:
                      description: The version that new hosts get.
                      type: string
                    skipped:
                      description: The hosts that take no updates of their agent,
                        which the other counts leave out.
                      format: int32
                      type: integer
                    updated:
                      description: The hosts that have passed their soak.
                      format: int32
                      type: integer
                    version:
                      description: The version that is being rolled out.
                      type: string
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              hosts:
                description: How many hosts there are to update.
                format: int32
                type: integer
              message:
                description: What the rollout waits for, or why it has stopped.
                type: string
              observedGeneration:
                description: The metadata.generation that this status describes.
                format: int64
                type: integer
              phase:
                description: Complete, Progressing, Paused, Blocked or Halted.
                type: string
              skipped:
                description: The hosts that take no updates of their agent, which
                  the other counts leave out.
                format: int32
                type: integer
              updated:
                description: The hosts that have passed their soak.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
