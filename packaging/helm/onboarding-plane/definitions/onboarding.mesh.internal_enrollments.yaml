---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: enrollments.onboarding.mesh.internal
spec:
  group: onboarding.mesh.internal
  names:
    kind: Enrollment
    listKind: EnrollmentList
    plural: enrollments
    singular: enrollment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.namespace
      name: Host Namespace
      type: string
    - jsonPath: .spec.host
      name: Host
      type: string
    - jsonPath: .spec.cordoned
      name: Cordoned
      type: boolean
    - jsonPath: .spec.evicted
      name: Evicted
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Enrollment binds a host to its key. It lives in the plane's namespace and
          outlives the registration and the group. It has no status, so that a backup
          restores all of it.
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
            description: EnrollmentSpec is all that the plane remembers of a host.
            properties:
              absentSince:
                description: When the host's registration was found to be gone.
                format: date-time
                type: string
              cloud:
                description: What the cloud last said of the host.
                properties:
                  addresses:
                    description: The host's addresses, as its cloud lists them.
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
                          description: Reach says from where an address can be reached.
                          enum:
                          - VPC
                          - INTERNET
                          type: string
                      required:
                      - ip
                      - type
                      type: object
                    maxItems: 1024
                    type: array
                  aws:
                    description: AWSFacts describes an EC2 instance.
                    properties:
                      imageId:
                        description: The id of the instance's AMI.
                        type: string
                      roleArn:
                        description: The ARN of the role in the instance profile.
                        type: string
                      securityGroupIds:
                        description: The ids of the instance's security groups.
                        items:
                          type: string
                        type: array
                      securityGroupNames:
                        description: The names of the instance's security groups.
                        items:
                          type: string
                        type: array
                      tags:
                        additionalProperties:
                          type: string
                        description: The instance's tags.
                        type: object
                    type: object
                  azure:
                    description: AzureFacts describes an Azure virtual machine.
                    properties:
                      resourceId:
                        description: The VM's resource id.
                        type: string
                      securityGroups:
                        description: The VM's network security groups.
                        items:
                          description: AzureResource is a name, which is unique only
                            within its resource group.
                          properties:
                            name:
                              description: The resource's name.
                              type: string
                            resourceGroup:
                              description: The resource's group.
                              type: string
                          required:
                          - name
                          - resourceGroup
                          type: object
                        type: array
                      subnets:
                        description: The VM's subnets.
                        items:
                          description: AzureSubnet is a subnet of a virtual network.
                          properties:
                            name:
                              description: The subnet's name.
                              type: string
                            virtualNetwork:
                              description: The subnet's virtual network.
                              properties:
                                name:
                                  description: The resource's name.
                                  type: string
                                resourceGroup:
                                  description: The resource's group.
                                  type: string
                              required:
                              - name
                              - resourceGroup
                              type: object
                          required:
                          - name
                          - virtualNetwork
                          type: object
                        type: array
                    type: object
                  bootDisk:
                    description: The id of the boot disk, which changes when the host
                      is re-imaged.
                    type: string
                  gcp:
                    description: GCPFacts describes a Compute Engine instance.
                    properties:
                      labels:
                        additionalProperties:
                          type: string
                        description: The instance's labels.
                        type: object
                      tags:
                        description: The network tags.
                        items:
                          type: string
                        type: array
                    type: object
                  locality:
                    description: The host's region/zone.
                    type: string
                  lookedUp:
                    description: Whether the cloud's API was asked. If not, only signed
                      facts are here.
                    type: boolean
                type: object
              clusterLabels:
                description: The labels that were set from the cluster, and the host's
                  own that were removed from there.
                properties:
                  removed:
                    description: The keys of the host's own labels that do not count.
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
              cordonQueued:
                description: The host is one of several to be cordoned, and waits
                  for its turn within the group's disruption budget.
                type: boolean
              cordoned:
                description: A cordoned host gets no traffic.
                type: boolean
              corrected:
                description: |-
                  For a host without followsCloud: what the cloud now says of it, if policy would remove it for that. It does not count against the host
                  while that stays registered.
                properties:
                  cloud:
                    description: |-
                      CloudFacts is what a proof or a cloud's API says of a host beyond its
                      identity. Nothing in it rests on the host's word.
                    properties:
                      addresses:
                        description: The host's addresses, as its cloud lists them.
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
                        maxItems: 1024
                        type: array
                      aws:
                        description: AWSFacts describes an EC2 instance.
                        properties:
                          imageId:
                            description: The id of the instance's AMI.
                            type: string
                          roleArn:
                            description: The ARN of the role in the instance profile.
                            type: string
                          securityGroupIds:
                            description: The ids of the instance's security groups.
                            items:
                              type: string
                            type: array
                          securityGroupNames:
                            description: The names of the instance's security groups.
                            items:
                              type: string
                            type: array
                          tags:
                            additionalProperties:
                              type: string
                            description: The instance's tags.
                            type: object
                        type: object
                      azure:
                        description: AzureFacts describes an Azure virtual machine.
                        properties:
                          resourceId:
                            description: The VM's resource id.
                            type: string
                          securityGroups:
                            description: The VM's network security groups.
                            items:
                              description: AzureResource is a name, which is unique
                                only within its resource group.
                              properties:
                                name:
                                  description: The resource's name.
                                  type: string
                                resourceGroup:
                                  description: The resource's group.
                                  type: string
                              required:
                              - name
                              - resourceGroup
                              type: object
                            type: array
                          subnets:
                            description: The VM's subnets.
                            items:
                              description: AzureSubnet is a subnet of a virtual network.
                              properties:
                                name:
                                  description: The subnet's name.
                                  type: string
                                virtualNetwork:
                                  description: The subnet's virtual network.
                                  properties:
                                    name:
                                      description: The resource's name.
                                      type: string
                                    resourceGroup:
                                      description: The resource's group.
                                      type: string
                                  required:
                                  - name
                                  - resourceGroup
                                  type: object
                              required:
                              - name
                              - virtualNetwork
                              type: object
                            type: array
                        type: object
                      bootDisk:
                        description: The id of the boot disk, which changes when the
                          host is re-imaged.
                        type: string
                      gcp:
                        description: GCPFacts describes a Compute Engine instance.
                        properties:
                          labels:
                            additionalProperties:
                              type: string
                            description: The instance's labels.
                            type: object
                          tags:
                            description: The network tags.
                            items:
                              type: string
                            type: array
                        type: object
                      locality:
                        description: The host's region/zone.
                        type: string
                      lookedUp:
                        description: Whether the cloud's API was asked. If not, only
                          signed facts are here.
                        type: boolean
                    type: object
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
                                description: IAMRole is the role of an instance or
                                  task.
                                properties:
                                  name:
                                    description: The role's name.
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                type: object
                              instance_id:
                                description: Another spelling of instanceId, which
                                  the plane never writes.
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
                                description: IAMRole is the role of an instance or
                                  task.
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
                                description: 'The id that the cloud never reuses:
                                  Google''s instance id, Azure''s vmId.'
                                type: string
                              name:
                                description: The machine's name. Not in Tetrate's
                                  format.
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
                                description: 'The id that the cloud never reuses:
                                  Google''s instance id, Azure''s vmId.'
                                type: string
                              name:
                                description: The machine's name. Not in Tetrate's
                                  format.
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
                        description: A host that enrolled with a join token. Not in
                          Tetrate's format.
                        properties:
                          key:
                            description: The fingerprint of the host's key, which
                              tells a token's hosts apart.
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
                            description: The attributes that the plane took from the
                              token.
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
                required:
                - identity
                type: object
              dismissed:
                description: The host was removed because policy no longer admits
                  it and its grace period has ended. It may return if policy admits
                  it again.
                type: boolean
              ephemeral:
                description: The host is an ECS task or came by an ephemeral token,
                  so this goes soon after the host does.
                type: boolean
              evicted:
                description: An evicted host is removed and cannot return.
                type: boolean
              followsCloud:
                description: Whatever the cloud says of the host counts at once. A
                  host that an earlier release enrolled gets this at its first look-up
                  that policy accepts.
                type: boolean
              group:
                description: The name of the host's WorkloadGroup.
                type: string
              host:
                description: The name of the host's registration.
                type: string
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
              lookUpFailure:
                description: Set while the cloud's API cannot be asked about the host,
                  whose facts may then be out of date.
                properties:
                  ended:
                    description: ECS says that the task has stopped, or no longer
                      lists it. That ends its admission, as no other failure does.
                    type: boolean
                  message:
                    description: Why the first one failed.
                    type: string
                  since:
                    description: When the look-ups began to fail.
                    format: date-time
                    type: string
                required:
                - message
                - since
                type: object
              namespace:
                description: The namespace of the host's WorkloadGroup.
                type: string
              proven:
                description: |-
                  The revision and service account that the host may keep using until it has switched. The registration has them too, but is deleted at
                  every stop.
                properties:
                  groupUID:
                    description: The UID of the group that they came from. They do
                      not apply to a new group of the same name.
                    type: string
                  permittedRevision:
                    description: The revision that the host was last permitted to
                      move to, since it can finish a trial while it is disconnected.
                    type: string
                  permittedServiceAccount:
                    description: The service account that it was last permitted to
                      move to.
                    type: string
                  revision:
                    description: The sidecar's Istio revision.
                    type: string
                  serviceAccount:
                    description: The sidecar's service account.
                    type: string
                type: object
              publicKey:
                description: The host's Ed25519 public key.
                format: byte
                type: string
              restart:
                description: The id of the last restart of the sidecar that an operator
                  asked for.
                type: string
              unadmittedSince:
                description: When policy stopped admitting the host.
                format: date-time
                type: string
              wholeHostEvicted:
                description: The workload was evicted with all the others of its machine,
                  on which no new one can join.
                type: boolean
              workload:
                description: Set if this is one of several workloads of a machine,
                  which share its key and its address.
                type: string
            required:
            - group
            - host
            - identity
            - namespace
            - publicKey
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
