---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: externalworkloads.networking.gloo.solo.io
spec:
  group: networking.gloo.solo.io
  names:
    kind: ExternalWorkload
    listKind: ExternalWorkloadList
    plural: externalworkloads
    singular: externalworkload
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.common.state
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.common.message
      name: Message
      type: string
    name: v2alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ExternalWorkload gives a set of hosts a name and an identity in the mesh.
          The plane makes a WorkloadGroup, a service account and a Service of its name.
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
            description: Spec says who the hosts are and how they are called.
            properties:
              connectedClusters:
                additionalProperties:
                  description: Namespace is the name of a namespace.
                  pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                  type: string
                description: |-
                  For each cluster, the namespace in which the hosts are registered. The
                  plane's own cluster must be listed.
                maxProperties: 64
                type: object
              identitySelector:
                description: Which hosts may join.
                properties:
                  aws:
                    items:
                      description: AWSSelector describes EC2 instances.
                      minProperties: 1
                      properties:
                        iamRole:
                          description: The name or ARN of the role in the instance
                            profile.
                          minLength: 1
                          type: string
                        imageId:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                        instanceId:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                        region:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                        securityGroupId:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                        securityGroupName:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                        tag:
                          description: Pair is an AWS tag or a Google label.
                          properties:
                            key:
                              description: |-
                                Value is the value of a selector's field. It cannot be empty, so that an
                                unfilled template does not widen its entry.
                              minLength: 1
                              type: string
                            value:
                              description: Without a value, the key only has to exist.
                              type: string
                          required:
                          - key
                          type: object
                        zone:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                      type: object
                    maxItems: 1024
                    type: array
                  azure:
                    items:
                      description: AzureSelector describes Azure virtual machines.
                        It ignores case.
                      properties:
                        name:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                        resourceGroup:
                          description: |-
                            The resource group of each thing that the entry names. It selects nothing
                            by itself.
                          minLength: 1
                          type: string
                        securityGroup:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                        subnet:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                        subscriptionId:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                        virtualNetwork:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: 'set subscriptionId, securityGroup, virtualNetwork,
                          subnet or name: resourceGroup alone selects nothing'
                        rule: has(self.subscriptionId) || has(self.securityGroup)
                          || has(self.virtualNetwork) || has(self.subnet) || has(self.name)
                      - message: resourceGroup is required with securityGroup, virtualNetwork,
                          subnet and name
                        rule: has(self.resourceGroup) || !(has(self.securityGroup)
                          || has(self.virtualNetwork) || has(self.subnet) || has(self.name))
                      - message: virtualNetwork is required with subnet
                        rule: has(self.virtualNetwork) || !has(self.subnet)
                    maxItems: 1024
                    type: array
                  gcp:
                    items:
                      description: GCPSelector describes Compute Engine instances.
                      minProperties: 1
                      properties:
                        label:
                          description: Pair is an AWS tag or a Google label.
                          properties:
                            key:
                              description: |-
                                Value is the value of a selector's field. It cannot be empty, so that an
                                unfilled template does not widen its entry.
                              minLength: 1
                              type: string
                            value:
                              description: Without a value, the key only has to exist.
                              type: string
                          required:
                          - key
                          type: object
                        name:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                        projectId:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                        serviceAccount:
                          description: The e-mail address of the instance's service
                            account.
                          minLength: 1
                          type: string
                        tag:
                          description: A network tag.
                          minLength: 1
                          type: string
                        zone:
                          description: |-
                            Value is the value of a selector's field. It cannot be empty, so that an
                            unfilled template does not widen its entry.
                          minLength: 1
                          type: string
                      type: object
                    maxItems: 1024
                    type: array
                  joinToken:
                    description: JoinToken says whether the group takes join tokens.
                    properties:
                      enable:
                        type: boolean
                    type: object
                type: object
              ports:
                description: The ports on which the hosts listen.
                items:
                  description: Port is a port on which the hosts listen.
                  properties:
                    name:
                      maxLength: 63
                      type: string
                    number:
                      description: PortNumber is a TCP port.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    protocol:
                      description: |-
                        HTTP, HTTPS, GRPC, HTTP2, MONGO, TCP or TLS, in any case. Without it
                        Istio goes by the name.
                      maxLength: 16
                      type: string
                      x-kubernetes-validations:
                      - message: must be HTTP, HTTPS, GRPC, HTTP2, MONGO, TCP or TLS
                        rule: self.upperAscii() in ['', 'HTTP', 'HTTPS', 'GRPC', 'HTTP2',
                          'MONGO', 'TCP', 'TLS']
                  required:
                  - number
                  type: object
                maxItems: 128
                type: array
                x-kubernetes-list-map-keys:
                - number
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: each port needs a name of its own
                  rule: self.all(a, !has(a.name) || size(a.name) == 0 || self.exists_one(b,
                    has(b.name) && b.name == a.name))
              readinessProbe:
                description: Probe tells whether a host is ready for traffic.
                properties:
                  exec:
                    description: Exec probes by running a command, which passes by
                      exiting with 0.
                    properties:
                      command:
                        items:
                          minLength: 1
                          type: string
                        minItems: 1
                        type: array
                    required:
                    - command
                    type: object
                  failureThreshold:
                    description: Defaults to 3.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  httpGet:
                    description: HTTPGet probes with a GET request.
                    properties:
                      httpHeaders:
                        description: A name may be repeated.
                        items:
                          description: HTTPHeader is a header of a probe's request.
                          properties:
                            name:
                              pattern: ^[-_A-Za-z0-9]+$
                              type: string
                            value:
                              pattern: ^[^\x00\r\n]*$
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      path:
                        type: string
                      port:
                        description: PortNumber is a TCP port.
                        format: int32
                        maximum: 65535
                        minimum: 1
                        type: integer
                      scheme:
                        description: Defaults to HTTP.
                        enum:
                        - HTTP
                        - HTTPS
                        type: string
                    required:
                    - port
                    type: object
                  initialDelaySeconds:
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  periodSeconds:
                    description: Defaults to 10.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  successThreshold:
                    description: Defaults to 1.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  tcpSocket:
                    description: TCPSocket probes by connecting.
                    properties:
                      host:
                        description: Defaults to localhost.
                        type: string
                      port:
                        description: PortNumber is a TCP port.
                        format: int32
                        maximum: 65535
                        minimum: 1
                        type: integer
                    required:
                    - port
                    type: object
                  timeoutSeconds:
                    description: Defaults to 1.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: exactly one of the fields in [httpGet tcpSocket exec] must
                    be set
                  rule: (has(self.httpGet)?1:0)+(has(self.tcpSocket)?1:0)+(has(self.exec)?1:0)
                    == 1
            type: object
          status:
            description: Status is what the plane has made of an external workload.
            properties:
              clusters:
                description: The connected clusters other than the plane's own.
                items:
                  description: ClusterStatus is the verdict on the copy in another
                    cluster.
                  properties:
                    message:
                      type: string
                    name:
                      type: string
                    state:
                      description: State says how far a workload is in effect.
                      enum:
                      - PENDING
                      - ACCEPTED
                      - WARNING
                      - INVALID
                      - FAILED
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              common:
                description: Common is the overall verdict.
                properties:
                  message:
                    type: string
                  observedGeneration:
                    format: int64
                    type: integer
                  state:
                    description: State says how far a workload is in effect.
                    enum:
                    - PENDING
                    - ACCEPTED
                    - WARNING
                    - INVALID
                    - FAILED
                    type: string
                required:
                - state
                type: object
              groupNamespace:
                description: The namespace of the WorkloadGroup that hosts join.
                type: string
              numAppliedPolicies:
                additionalProperties:
                  format: int32
                  type: integer
                description: How many Istio policies select the workload, by group,
                  version and kind.
                type: object
              ownedByWorkspace:
                description: The workspace label of the workload's namespace, else
                  that namespace's name.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name also names a Service: use at most 63 lower-case
            letters, digits and hyphens, starting with a letter'
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
