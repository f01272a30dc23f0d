---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: workloadautoregistrations.runtime.onboarding.tetrate.io
spec:
  group: runtime.onboarding.tetrate.io
  names:
    kind: WorkloadAutoRegistration
    listKind: WorkloadAutoRegistrationList
    plural: workloadautoregistrations
    shortNames:
    - war
    singular: workloadautoregistration
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="AgentConnected")].status
      name: Agent Connected
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Healthy")].status
      name: Healthy
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Healthy")].reason
      name: Reason
      priority: 1
      type: string
    - jsonPath: .status.address
      name: Address
      priority: 1
      type: string
    - jsonPath: .spec.registration.sidecar.istio.version
      name: Sidecar
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          WorkloadAutoRegistration is the record of a host in a group. The plane
          writes it; the group owns it, and it owns the WorkloadEntry.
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
            description: Spec is who a host is and what it says of itself.
            properties:
              identity:
                description: Identity is the verified identity of a host.
                properties:
                  aws:
                    description: AWSIdentity is a host in AWS.
                    properties:
                      account:
                        description: The account id.
                        pattern: ^[0-9]{12}$
                        type: string
                      ec2:
                        description: EC2Instance is an EC2 instance.
                        properties:
                          iam_role:
                            description: Another spelling of iamRole.
                            properties:
                              name:
                                description: The role's name.
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                          iamRole:
                            description: IAMRole is the role of an instance or task.
                            properties:
                              name:
                                description: The role's name.
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                          instance_id:
                            description: Another spelling of instanceId, which the
                              plane never writes.
                            minLength: 1
                            type: string
                          instanceId:
                            description: The instance's id.
                            minLength: 1
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: instanceId is required
                          rule: has(self.instanceId) || has(self.instance_id)
                      ecs:
                        description: ECSTask is an ECS task.
                        properties:
                          cluster:
                            description: The name of the task's cluster.
                            type: string
                          iam_role:
                            description: Another spelling of iamRole.
                            properties:
                              name:
                                description: The role's name.
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                          iamRole:
                            description: IAMRole is the role of an instance or task.
                            properties:
                              name:
                                description: The role's name.
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                          task_id:
                            description: Another spelling of taskId.
                            type: string
                          taskId:
                            description: The task's id.
                            type: string
                        type: object
                      partition:
                        description: The AWS partition, such as aws.
                        minLength: 1
                        type: string
                      region:
                        description: The host's region.
                        minLength: 1
                        type: string
                      zone:
                        description: The host's availability zone.
                        minLength: 1
                        type: string
                    required:
                    - account
                    - partition
                    - region
                    - zone
                    type: object
                    x-kubernetes-validations:
                    - message: at most one of the fields in [ec2 ecs] may be set
                      rule: (has(self.ec2)?1:0)+(has(self.ecs)?1:0) <= 1
                  azure:
                    description: AzureIdentity is a host in Azure.
                    properties:
                      compute:
                        description: Instance is a virtual machine in Google Cloud
                          or Azure.
                        properties:
                          instance_id:
                            description: Another spelling of instanceId.
                            type: string
                          instanceId:
                            description: 'The id that the cloud never reuses: Google''s
                              instance id, Azure''s vmId.'
                            type: string
                          name:
                            description: The machine's name. Not in Tetrate's format.
                            type: string
                          serviceAccount:
                            description: The e-mail address of a Google instance's
                              service account. Not in Tetrate's format.
                            type: string
                        type: object
                      region:
                        description: The VM's region. Not in Tetrate's format.
                        type: string
                      resource_group:
                        description: Another spelling of resourceGroup.
                        type: string
                      resourceGroup:
                        description: The VM's resource group.
                        type: string
                      subscription:
                        description: The id of the VM's subscription.
                        type: string
                    type: object
                  gcp:
                    description: GCPIdentity is a host in Google Cloud.
                    properties:
                      gce:
                        description: Instance is a virtual machine in Google Cloud
                          or Azure.
                        properties:
                          instance_id:
                            description: Another spelling of instanceId.
                            type: string
                          instanceId:
                            description: 'The id that the cloud never reuses: Google''s
                              instance id, Azure''s vmId.'
                            type: string
                          name:
                            description: The machine's name. Not in Tetrate's format.
                            type: string
                          serviceAccount:
                            description: The e-mail address of a Google instance's
                              service account. Not in Tetrate's format.
                            type: string
                        type: object
                      project_id:
                        description: Another spelling of projectId.
                        type: string
                      project_number:
                        description: Another spelling of projectNumber.
                        type: string
                      projectId:
                        description: The id of the instance's project.
                        type: string
                      projectNumber:
                        description: The number of the instance's project.
                        type: string
                      region:
                        description: The instance's region.
                        type: string
                      zone:
                        description: The instance's zone.
                        type: string
                    type: object
                  joinToken:
                    description: A host that enrolled with a join token. Not in Tetrate's
                      format.
                    properties:
                      key:
                        description: The fingerprint of the host's key, which tells
                          a token's hosts apart.
                        minLength: 1
                        type: string
                      token:
                        description: The name of the JoinToken.
                        minLength: 1
                        type: string
                    required:
                    - key
                    - token
                    type: object
                  jwt:
                    description: JWTIdentity is a host that an OIDC issuer vouches
                      for.
                    properties:
                      attributes:
                        additionalProperties:
                          type: string
                        description: The attributes that the plane took from the token.
                        type: object
                      issuer:
                        description: The token's iss claim.
                        pattern: ^https://[^?#]+$
                        type: string
                      subject:
                        description: The token's sub claim.
                        pattern: ^[\x00-\x7F]+$
                        type: string
                    required:
                    - issuer
                    - subject
                    type: object
                type: object
                x-kubernetes-validations:
                - message: exactly one of the fields in [aws gcp azure jwt joinToken]
                    must be set
                  rule: (has(self.aws)?1:0)+(has(self.gcp)?1:0)+(has(self.azure)?1:0)+(has(self.jwt)?1:0)+(has(self.joinToken)?1:0)
                    == 1
              registration:
                description: Report is what the agent says of its host.
                properties:
                  agent:
                    description: Agent describes the host's agent.
                    properties:
                      version:
                        description: The agent's version.
                        minLength: 1
                        type: string
                    required:
                    - version
                    type: object
                  host:
                    description: Host describes the machine.
                    properties:
                      addresses:
                        description: The addresses that the host reports.
                        items:
                          description: Address is one of a host's addresses.
                          properties:
                            ip:
                              description: The IP address.
                              maxLength: 45
                              type: string
                              x-kubernetes-validations:
                              - message: must be an IP address
                                rule: isIP(self)
                            type:
                              description: Reach says from where an address can be
                                reached.
                              enum:
                              - VPC
                              - INTERNET
                              type: string
                          required:
                          - ip
                          - type
                          type: object
                        maxItems: 64
                        minItems: 1
                        type: array
                      locality:
                        description: The host's region/zone/subzone. Not in Tetrate's
                          format.
                        type: string
                    required:
                    - addresses
                    type: object
                  settings:
                    description: Settings are the host's choices.
                    properties:
                      connected_over:
                        description: Another spelling of connectedOver, which the
                          plane never writes.
                        enum:
                        - UNSPECIFIED
                        - VPC
                        - INTERNET
                        type: string
                      connectedOver:
                        description: Which of the host's addresses the entry gets.
                        enum:
                        - UNSPECIFIED
                        - VPC
                        - INTERNET
                        type: string
                    type: object
                  sidecar:
                    description: Sidecar describes the host's sidecar.
                    properties:
                      istio:
                        description: IstioSidecar describes an Istio sidecar.
                        properties:
                          revision:
                            description: The Istio revision that the sidecar belongs
                              to.
                            maxLength: 56
                            pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$
                            type: string
                          version:
                            description: The sidecar's version.
                            minLength: 1
                            type: string
                        required:
                        - version
                        type: object
                    required:
                    - istio
                    type: object
                  workload:
                    description: Workload describes the application.
                    properties:
                      labels:
                        additionalProperties:
                          type: string
                        description: The labels that the host adds to its group's.
                        type: object
                    type: object
                required:
                - agent
                - host
                - sidecar
                type: object
            required:
            - identity
            - registration
            type: object
          status:
            description: What the plane observes. Tetrate's format has only observedGeneration,
              conditions and activeAgentConnection.connectedTo.
            properties:
              activeAgentConnection:
                description: AgentConnection is a host's link.
                properties:
                  connectedTo:
                    description: The replica of the plane that holds the link.
                    minLength: 1
                    type: string
                  instance:
                    description: Tells a restarted agent from a rebooted host or a
                      copy of it.
                    type: string
                  since:
                    description: When the link opened. Of two links, the later one
                      writes.
                    format: date-time
                    type: string
                required:
                - connectedTo
                type: object
              address:
                description: The address on the entry.
                type: string
              agent:
                description: AgentStatus is how far a host has got with an update
                  of its agent. A change names a rollout's version and attempt.
                properties:
                  onTrial:
                    description: Whether an update has begun that the host may yet
                      undo.
                    type: boolean
                  passedTrial:
                    description: Whether that version came by an update that passed
                      its trial, and not by an install.
                    type: boolean
                  problem:
                    description: Why it refuses the change on offer.
                    type: string
                  rejected:
                    description: The change that the host tried and rolled back.
                    type: string
                  rejection:
                    description: Why it rolled that change back.
                    type: string
                  staged:
                    description: The change that it is ready to install.
                    type: string
                  updates:
                    description: AgentUpdates says whether a host takes updates of
                      its agent.
                    type: string
                  version:
                    description: The version of the package that the host runs.
                    type: string
                  waiting:
                    description: What it waits for.
                    type: string
                type: object
              brakeReleased:
                description: Set by an operator, so that the brake no longer holds
                  this host.
                type: boolean
              certificateRoot:
                description: The one of those to which the sidecar's certificate chains.
                type: string
              conditions:
                description: AgentConnected, Healthy and ConfigRejected. Tetrate has
                  only the first.
                items:
                  description: |-
                    Condition is Kubernetes' condition with Tetrate's rules, under which the
                    message and the time are optional.
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      minLength: 1
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      minLength: 1
                      type: string
                  required:
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              cordonQueued:
                description: The host waits for its turn to be cordoned.
                type: boolean
              enrollment:
                description: What the host's team may know of its enrollment, which
                  is in the plane's namespace.
                properties:
                  clusterLabels:
                    description: ClusterLabels are what operators have done to a host's
                      labels from the cluster.
                    properties:
                      removed:
                        description: The keys of the host's own labels that do not
                          count.
                        items:
                          type: string
                        maxItems: 64
                        type: array
                      set:
                        additionalProperties:
                          type: string
                        description: The labels that were set. They win over the host's
                          own.
                        maxProperties: 64
                        type: object
                    type: object
                  cordoned:
                    description: Whether an operator has cordoned the host from the
                      cluster.
                    type: boolean
                  created:
                    description: When the host enrolled.
                    format: date-time
                    type: string
                  workload:
                    description: The workload's name, if this is one of several on
                      a machine.
                    type: string
                type: object
              entry:
                description: |-
                  EntryStatus is what a host's WorkloadEntry takes from neither its group nor
                  its report. It is stored so that the entry stays the same while the host is away.
                properties:
                  dnsName:
                    description: The DNS name that stands in for the address.
                    type: string
                  hbone:
                    description: Whether ambient callers are told to use HBONE.
                    type: boolean
                  injected:
                    description: Whether the sidecar has the injector's settings.
                      The entry then also has what istiod's own registration gives
                      one.
                    type: boolean
                  network:
                    description: The host's network, which its group's template may
                      leave to the mesh.
                    type: string
                  onlyWhileHealthy:
                    description: Whether the entry exists only while the host is healthy,
                      since ambient callers ignore its Healthy condition.
                    type: boolean
                  weight:
                    description: The host's own weight.
                    format: int32
                    type: integer
                type: object
              hostPorts:
                additionalProperties:
                  format: int32
                  type: integer
                description: 'For one of a machine''s several workloads: the machine''s
                  ports that stand in for the group''s, by their names.'
                maxProperties: 64
                type: object
              hostname:
                description: What the host calls itself.
                type: string
              inspections:
                description: Whether the host answers inspections. It is empty for
                  an agent that knows neither those nor restarts from the cluster.
                type: string
              lastSeen:
                description: When a host that is not connected was last heard.
                format: date-time
                type: string
              machine:
                description: A digest of the hardware id of the machine that last
                  connected.
                type: string
              meshRoots:
                description: SHA-256 fingerprints of the mesh roots that the host
                  holds.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The metadata.generation that this status describes.
                format: int64
                type: integer
              planeRoots:
                description: SHA-256 fingerprints of the roots by which the host verifies
                  the plane.
                items:
                  type: string
                type: array
              sidecar:
                description: |-
                  SidecarStatus is how far a host has got with a change that needs a restart
                  of its sidecar. A generation names the settings that a group shares.
                properties:
                  draining:
                    description: How many replaced sidecars still run.
                    format: int32
                    type: integer
                  drainingConnections:
                    description: About how many connections the replaced sidecars
                      hold.
                    format: int32
                    type: integer
                  failedRestart:
                    description: The last restart from the cluster that the host rolled
                      back.
                    type: string
                  onTrial:
                    description: Whether it may yet undo the running generation.
                    type: boolean
                  overlaps:
                    description: Whether the next sidecar will start beside the old
                      one.
                    type: boolean
                  ownChange:
                    description: The host's name for a change of its own that needs
                      a turn.
                    type: string
                  permitted:
                    description: The generation that it may switch to now.
                    type: string
                  postponed:
                    description: The generation that it undid with no proof that the
                      change was at fault.
                    type: string
                  probe:
                    description: The digest of the probe in use.
                    type: string
                  probeProblem:
                    description: Why the group's newer probe fails.
                    type: string
                  problem:
                    description: Why a generation was rejected, or cannot be staged.
                    type: string
                  provenRevision:
                    description: The revision of the last generation that passed its
                      trial, which the host may use until it has switched.
                    type: string
                  provenServiceAccount:
                    description: The service account of that generation.
                    type: string
                  rejected:
                    description: The generation that it tried and undid.
                    type: string
                  restart:
                    description: The last restart from the cluster that the host has
                      made.
                    type: string
                  restartProblem:
                    description: Why the host rolled that restart back.
                    type: string
                  running:
                    description: The generation that it runs.
                    type: string
                  serviceAccount:
                    description: The service account on the entry.
                    type: string
                  staged:
                    description: The generation that it is ready to switch to.
                    type: string
                  target:
                    description: The generation that the host should run.
                    type: string
                  withdrawalReason:
                    description: Why the host must stop serving before its sidecar
                      is replaced.
                    type: string
                type: object
              silence:
                description: What the plane has found out about a host that is not
                  connected.
                properties:
                  checkedAt:
                    description: When the plane found the host due to be withdrawn.
                      It withdraws the host only once its own cache shows this, and
                      so is up to date.
                    format: date-time
                    type: string
                  sidecarAnswers:
                    description: The host's sidecar answers, so the host keeps its
                      traffic.
                    type: boolean
                type: object
              statusPort:
                description: The port at which the sidecar serves its metrics. An
                  older agent does not say.
                format: int32
                type: integer
              warnings:
                description: What an operator should know, though it may not keep
                  the host from serving.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
