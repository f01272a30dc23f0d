---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: groupstates.onboarding.mesh.internal
spec:
  group: onboarding.mesh.internal
  names:
    kind: GroupState
    listKind: GroupStateList
    plural: groupstates
    singular: groupstate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.namespace
      name: Group Namespace
      type: string
    - jsonPath: .spec.group
      name: Group
      type: string
    - jsonPath: .spec.turns[*].host
      name: Turns
      type: string
    - jsonPath: .spec.halt.message
      name: Halted
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          GroupState is what the plane remembers of the changes to one WorkloadGroup.
          It outlasts the group's registrations, which go at every stop. Only the plane
          writes it, in its own namespace. It has no status, so that a backup restores all of it.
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
            description: GroupStateSpec is the state of a group's changes.
            properties:
              agents:
                description: The state of the updates of the group's agents.
                properties:
                  completed:
                    description: The last change that every host ran and served on.
                    type: string
                  halt:
                    description: Why the rollout has stopped.
                    properties:
                      generation:
                        description: The generation of the group's settings that failed.
                        type: string
                      message:
                        description: Which host failed, and why.
                        type: string
                      release:
                        description: The version and attempt of the rollout, if the
                          change had a new version. An edit of the group then does
                          not lift the halt.
                        type: string
                      since:
                        description: When the change halted.
                        format: date-time
                        type: string
                    type: object
                  turns:
                    description: The hosts that may update their agent now.
                    items:
                      description: Turn lets one host make one change.
                      properties:
                        change:
                          description: The generation, or the host's name for its
                            own change. For a cordon, it is the generation whose turn
                            the cordon has interrupted, if any.
                          type: string
                        host:
                          description: The host's name.
                          type: string
                        kind:
                          description: 'What the turn is for: Generation, OwnChange
                            or Cordon.'
                          type: string
                        othersServe:
                          description: The host does not serve on an unproven generation,
                            while others serve without it.
                          type: boolean
                        overlapOnly:
                          description: The group cannot spare the host, so its new
                            sidecar must start beside the old one.
                          type: boolean
                        release:
                          description: The version and attempt of the rollout, if
                            the change has a new version.
                          type: string
                        unproven:
                          description: No other host serves on the generation yet.
                          type: boolean
                      required:
                      - host
                      - kind
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - host
                    x-kubernetes-list-type: map
                type: object
              completed:
                description: The last generation that every host ran and served on.
                type: string
              group:
                description: The name of the WorkloadGroup.
                type: string
              halt:
                description: Why a change has stopped.
                properties:
                  generation:
                    description: The generation of the group's settings that failed.
                    type: string
                  message:
                    description: Which host failed, and why.
                    type: string
                  release:
                    description: The version and attempt of the rollout, if the change
                      had a new version. An edit of the group then does not lift the
                      halt.
                    type: string
                  since:
                    description: When the change halted.
                    format: date-time
                    type: string
                type: object
              namespace:
                description: The namespace of the WorkloadGroup.
                type: string
              proven:
                description: What new hosts get until the group's present settings
                  are proven.
                properties:
                  groupUID:
                    description: The UID of the group that had these settings. They
                      do not apply to a new group of the same name.
                    type: string
                  inputs:
                    description: The group and the mesh's settings, as JSON.
                    type: string
                type: object
              stopped:
                description: Why no host gets a turn for the group's present settings,
                  if none does.
                type: string
              turns:
                description: The hosts that may make a change now. Since they are
                  in one object, no two replicas can spend the same budget.
                items:
                  description: Turn lets one host make one change.
                  properties:
                    change:
                      description: The generation, or the host's name for its own
                        change. For a cordon, it is the generation whose turn the
                        cordon has interrupted, if any.
                      type: string
                    host:
                      description: The host's name.
                      type: string
                    kind:
                      description: 'What the turn is for: Generation, OwnChange or
                        Cordon.'
                      type: string
                    othersServe:
                      description: The host does not serve on an unproven generation,
                        while others serve without it.
                      type: boolean
                    overlapOnly:
                      description: The group cannot spare the host, so its new sidecar
                        must start beside the old one.
                      type: boolean
                    release:
                      description: The version and attempt of the rollout, if the
                        change has a new version.
                      type: string
                    unproven:
                      description: No other host serves on the generation yet.
                      type: boolean
                  required:
                  - host
                  - kind
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - host
                x-kubernetes-list-type: map
            required:
            - group
            - namespace
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
