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
                  For each cluster, the namespace in which the hosts are registered. The plane's own cluster must be listed. Here another namespace than
                  the workload's must consent, with an annotation.
                maxProperties: 64
                type: object
              identitySelector:
                description: |-
                  Which hosts may join: those that match all fields of any one entry. Entries match only within the accounts, projects and subscriptions
                  that the plane trusts, which Gloo's docs do not ask for.
                properties:
                  aws:
                    description: Up to 1,024 selectors of EC2 instances.
                    items:
                      description: AWSSelector describes EC2 instances.
                      minProperties: 1
                      properties:
                        iamRole:
                          description: The name or ARN of the role in the instance
                            profile. Needs the cloud's API.
                          minLength: 1
                          type: string
                        imageId:
                          description: The id of the instance's AMI.
                          minLength: 1
                          type: string
                        instanceId:
                          description: The instance's id.
                          minLength: 1
                          type: string
                        region:
                          description: The instance's region.
                          minLength: 1
                          type: string
                        securityGroupId:
                          description: The id of any of the instance's security groups.
                            Needs the cloud's API.
                          minLength: 1
                          type: string
                        securityGroupName:
                          description: The name of any of the instance's security
                            groups. A name is unique only within a VPC. Needs the
                            cloud's API.
                          minLength: 1
                          type: string
                        tag:
                          description: A tag of the instance. Needs the cloud's API.
                          properties:
                            key:
                              description: The key of the tag or label.
                              minLength: 1
                              type: string
                            value:
                              description: Its value. Without one, the key only has
                                to exist.
                              type: string
                          required:
                          - key
                          type: object
                        zone:
                          description: The instance's availability zone.
                          minLength: 1
                          type: string
                      type: object
                    maxItems: 1024
                    type: array
                  azure:
                    description: Up to 1,024 selectors of Azure virtual machines.
                      They ignore case.
                    items:
                      description: AzureSelector describes Azure virtual machines.
                        It ignores case.
                      properties:
                        name:
                          description: The VM's name, within resourceGroup. Needs
                            the cloud's API.
                          minLength: 1
                          type: string
                        resourceGroup:
                          description: |-
                            The resource group of each thing that the entry names. For a network that is the network's own, which may not be the VM's. It selects
                            nothing by itself.
                          minLength: 1
                          type: string
                        securityGroup:
                          description: The name of a network security group of the
                            VM, within resourceGroup. Needs the cloud's API.
                          minLength: 1
                          type: string
                        subnet:
                          description: The name of a subnet of the VM, within virtualNetwork.
                            Needs the cloud's API.
                          minLength: 1
                          type: string
                        subscriptionId:
                          description: The id of the VM's subscription.
                          minLength: 1
                          type: string
                        virtualNetwork:
                          description: The name of a virtual network of the VM, within
                            resourceGroup. Needs the cloud's API.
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
                    description: Up to 1,024 selectors of Compute Engine instances.
                    items:
                      description: GCPSelector describes Compute Engine instances.
                      minProperties: 1
                      properties:
                        label:
                          description: A label of the instance. Needs the cloud's
                            API.
                          properties:
                            key:
                              description: The key of the tag or label.
                              minLength: 1
                              type: string
                            value:
                              description: Its value. Without one, the key only has
                                to exist.
                              type: string
                          required:
                          - key
                          type: object
                        name:
                          description: The instance's name.
                          minLength: 1
                          type: string
                        projectId:
                          description: The id of the instance's project.
                          minLength: 1
                          type: string
                        serviceAccount:
                          description: The e-mail address of the instance's service
                            account.
                          minLength: 1
                          type: string
                        tag:
                          description: A network tag of the instance. Needs the cloud's
                            API.
                          minLength: 1
                          type: string
                        zone:
                          description: The instance's zone.
                          minLength: 1
                          type: string
                      type: object
                    maxItems: 1024
                    type: array
                  joinToken:
                    description: JoinToken says whether the group takes join tokens.
                    properties:
                      enable:
                        description: Admits hosts that have a join token for the group.
                          It is off by default. Turning it off also removes the hosts
                          that joined that way.
                        type: boolean
                    type: object
                type: object
              ports:
                description: |-
                  The ports on which the hosts listen, up to 128. Callers use NAME.NAMESPACE.svc.cluster.local, where Gloo has
                  NAME.NAMESPACE.ext.cluster.local.
                items:
                  description: Port is a port on which the hosts listen.
                  properties:
                    name:
                      description: The name of the Service's port. One that Kubernetes
                        would refuse becomes PROTOCOL-NUMBER.
                      maxLength: 63
                      type: string
                    number:
                      description: PortNumber is a TCP port.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    protocol:
                      description: HTTP, HTTPS, GRPC, HTTP2, MONGO, TCP or TLS, in
                        any case. Without it Istio goes by the name, or detects the
                        protocol.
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
                description: Tells whether a host is ready for traffic. It has exactly
                  one of httpGet, tcpSocket and exec.
                properties:
                  exec:
                    description: Exec probes by running a command, which passes by
                      exiting with 0.
                    properties:
                      command:
                        description: The program and its arguments.
                        items:
                          minLength: 1
                          type: string
                        minItems: 1
                        type: array
                    required:
                    - command
                    type: object
                  failureThreshold:
                    description: How many probes in a row must fail for the host to
                      become not ready. Defaults to 3.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  httpGet:
                    description: HTTPGet probes with a GET request.
                    properties:
                      httpHeaders:
                        description: The request's headers. A name may be repeated.
                        items:
                          description: HTTPHeader is a header of a probe's request.
                          properties:
                            name:
                              description: The header's name.
                              pattern: ^[-_A-Za-z0-9]+$
                              type: string
                            value:
                              description: The header's value.
                              pattern: ^[^\x00\r\n]*$
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      path:
                        description: The path to request.
                        type: string
                      port:
                        description: PortNumber is a TCP port.
                        format: int32
                        maximum: 65535
                        minimum: 1
                        type: integer
                      scheme:
                        description: The request's scheme. Defaults to HTTP.
                        enum:
                        - HTTP
                        - HTTPS
                        type: string
                    required:
                    - port
                    type: object
                  initialDelaySeconds:
                    description: How long to wait before the first probe. Defaults
                      to 0.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  periodSeconds:
                    description: The time between two probes. Defaults to 10.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  successThreshold:
                    description: How many probes in a row must pass for the host to
                      become ready. Defaults to 1.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  tcpSocket:
                    description: TCPSocket probes by connecting.
                    properties:
                      host:
                        description: The host to connect to. Defaults to localhost.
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
                    description: How long one probe may take. Defaults to 1.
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
                description: The state of the copy in each connected cluster other
                  than the plane's own. Not in Gloo's format.
                items:
                  description: ClusterStatus is the verdict on the copy in another
                    cluster.
                  properties:
                    message:
                      description: The cause of the state, and how to fix it.
                      type: string
                    name:
                      description: The cluster's name.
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
                    description: The cause of the state, and how to fix it.
                    type: string
                  observedGeneration:
                    description: The metadata.generation that this status describes.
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
                description: The namespace of the WorkloadGroup that hosts join. Not
                  in Gloo's format.
                type: string
              numAppliedPolicies:
                additionalProperties:
                  format: int32
                  type: integer
                description: How many Istio policies select the workload, by group,
                  version and kind.
                type: object
              ownedByWorkspace:
                description: |-
                  The label onboarding.mesh.internal/workspace of the workload's namespace, else that namespace's name. There are no Gloo workspaces
                  here.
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
