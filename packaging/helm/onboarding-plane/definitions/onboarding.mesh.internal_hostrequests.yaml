---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: hostrequests.onboarding.mesh.internal
spec:
  group: onboarding.mesh.internal
  names:
    kind: HostRequest
    listKind: HostRequestList
    plural: hostrequests
    singular: hostrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.requester
      name: Requester
      type: string
    - jsonPath: .spec.action.verb
      name: Action
      type: string
    - jsonPath: .spec.inspection.operation
      name: Inspection
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          HostRequest asks the plane to do something to hosts of its namespace, or to let a command look inside one.
          The right to create one is the right to operate those hosts. Commands make and delete them.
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
            description: HostRequestSpec is what is asked. With neither an action
              nor an inspection, it asks only for the plane's address.
            properties:
              action:
                description: Action is a verb with its details.
                properties:
                  dryRun:
                    description: Only say what would happen.
                    type: boolean
                  force:
                    description: 'For forget: even a host that is connected. For label:
                      even a label that has another value.'
                    type: boolean
                  labels:
                    additionalProperties:
                      type: string
                    description: 'For label: the labels to set.'
                    maxProperties: 64
                    type: object
                  queued:
                    description: 'For cordon: keep to the group''s disruption budget.'
                    type: boolean
                  reason:
                    description: Why, for the audit log and the host's events.
                    maxLength: 256
                    type: string
                  removeLabels:
                    description: 'For label: the keys to remove.'
                    items:
                      maxLength: 317
                      type: string
                    maxItems: 64
                    type: array
                  restart:
                    description: 'For restart: its name, by which its progress is
                      followed.'
                    pattern: ^[A-Za-z0-9]{1,32}$
                    type: string
                  verb:
                    description: Verb is a thing that an operator does to a host.
                      The audit log has the same word.
                    enum:
                    - cordon
                    - uncordon
                    - evict
                    - readmit
                    - forget
                    - restart
                    - label
                    - brake-release
                    type: string
                  wholeHost:
                    description: Also every other workload of each host's machine.
                      The requester needs the same right in their namespaces.
                    type: boolean
                required:
                - verb
                type: object
              hosts:
                description: The names of up to 100 hosts.
                items:
                  maxLength: 253
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              inspection:
                description: Inspection is an operation with its details. Its output
                  never passes through the API server.
                properties:
                  follow:
                    description: 'For logs: wait for more lines.'
                    type: boolean
                  level:
                    description: 'For log-level: LEVEL, or LOGGER:LEVEL,...'
                    maxLength: 1024
                    type: string
                  operation:
                    description: Operation is a thing that an operator may ask of
                      a host's agent. The audit log has the same word.
                    enum:
                    - agent-logs
                    - sidecar-logs
                    - config-dump
                    - clusters
                    - stats
                    - log-level
                    - doctor
                    - bundle
                    type: string
                  secretHash:
                    description: SHA-256, in hex, of the secret that the command shows
                      the plane. So reading the request gives no access.
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  sinceSeconds:
                    description: 'For logs: leave out the lines that are older than
                      this.'
                    format: int32
                    minimum: 0
                    type: integer
                  tail:
                    description: 'For logs: start with this many lines.'
                    format: int32
                    maximum: 100000
                    minimum: 0
                    type: integer
                required:
                - operation
                - secretHash
                type: object
              requester:
                description: The user who makes the request. The chart's admission
                  policy refuses any other name.
                maxLength: 1024
                minLength: 1
                type: string
              requesterDetails:
                description: The rest of that user's identity, by which the plane
                  checks rights in other namespaces. The admission policy verifies
                  it too.
                properties:
                  extra:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    description: The user's extra attributes.
                    type: object
                  groups:
                    description: The user's groups.
                    items:
                      type: string
                    type: array
                  uid:
                    description: The user's UID.
                    type: string
                type: object
            required:
            - requester
            type: object
            x-kubernetes-validations:
            - message: a request cannot be changed; make another
              rule: self == oldSelf
            - message: an inspection is of one host, and goes with no action
              rule: '!has(self.inspection) || !has(self.action) && has(self.hosts)
                && size(self.hosts) == 1'
          status:
            description: HostRequestStatus is the plane's answer.
            properties:
              plane:
                description: Set once the plane has answered.
                properties:
                  endpoint:
                    description: The plane's advertised HOST:PORT.
                    type: string
                  presentsRoot:
                    description: Whether the plane sends its root certificate in the
                      TLS handshake, so that a token needs only that root's hash.
                    type: boolean
                  propagationDelay:
                    description: How long a withdrawal takes to reach every caller.
                    type: string
                  trustBundle:
                    description: PEM roots. Empty means the system's.
                    type: string
                required:
                - endpoint
                type: object
              results:
                description: One for each host, in the order of the request.
                items:
                  description: Result is what came of an action on one host.
                  properties:
                    error:
                      description: Why the action failed on this host.
                      type: string
                    host:
                      description: The host's name.
                      type: string
                    outcome:
                      description: What has happened, in words that follow the host's
                        name.
                      type: string
                  required:
                  - host
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
