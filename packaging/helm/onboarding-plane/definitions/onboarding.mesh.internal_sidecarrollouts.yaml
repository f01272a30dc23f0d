---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: sidecarrollouts.onboarding.mesh.internal
spec:
  group: onboarding.mesh.internal
  names:
    kind: SidecarRollout
    listKind: SidecarRolloutList
    plural: sidecarrollouts
    singular: sidecarrollout
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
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
        description: |-
          SidecarRollout says which sidecar version groups of its namespace should
          run, and how fast to get there.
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
            description: SidecarRolloutSpec is a target and a pace.
            properties:
              allowVersionSkew:
                description: Roll out a version that is ahead of the control plane,
                  or more than one minor version behind it, which Istio does not support.
                type: boolean
              attempt:
                description: Raise this to have hosts try again what they rolled back.
                format: int32
                minimum: 0
                type: integer
              canary:
                default: 1
                description: How many hosts of each group must be healthy for the
                  soak time before the rest start.
                format: int32
                minimum: 1
                type: integer
              followControlPlane:
                description: Run the version that the injector of each group's revision
                  names.
                type: boolean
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
                description: 'The disruption budget: how many hosts of each group,
                  or what share such as 10%, may be out of rotation when another starts
                  a change.'
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be at least 1, or a share from 1% to 100%
                  rule: 'type(self) == int ? self >= 1 : self.matches(''^(100|[1-9][0-9]?)%$'')'
              paused:
                description: While paused, no more hosts start to switch.
                type: boolean
              readyTimeout:
                default: 2m
                description: How long a host may take to become healthy on the new
                  sidecar.
                type: string
                x-kubernetes-validations:
                - message: must be a duration of 1s or more
                  rule: duration(self) >= duration('1s')
              soak:
                default: 1m
                description: How long a host must stay healthy on the new sidecar
                  to count as updated.
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 30s
                  rule: duration(self) >= duration('0s')
              version:
                description: The sidecar version to run. Set this or followControlPlane.
                pattern: ^[0-9A-Za-z][0-9A-Za-z.+~_-]{0,127}$
                type: string
            required:
            - groups
            type: object
            x-kubernetes-validations:
            - message: set either version or followControlPlane
              rule: has(self.version) != (has(self.followControlPlane) && self.followControlPlane)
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
