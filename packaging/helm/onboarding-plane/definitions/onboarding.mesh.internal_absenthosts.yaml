---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: absenthosts.onboarding.mesh.internal
spec:
  group: onboarding.mesh.internal
  names:
    kind: AbsentHost
    listKind: AbsentHostList
    plural: absenthosts
    singular: absenthost
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.group
      name: Group
      type: string
    - jsonPath: .spec.last.cause
      name: Cause
      type: string
    - jsonPath: .spec.last.seen
      name: Last Seen
      type: date
    - jsonPath: .spec.evicted
      name: Evicted
      type: boolean
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          AbsentHost shows a team a host that is enrolled and has no registration. The plane
          writes it, in the host's namespace and under the host's name. Editing or deleting it changes nothing of the host.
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
            description: AbsentHostSpec is a copy of a part of a host's enrollment,
              and of its last registration.
            properties:
              dismissed:
                description: Whether the host was removed because policy no longer
                  admits it.
                type: boolean
              enrollment:
                description: EnrollmentStatus is a copy of a part of a host's enrollment.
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
              ephemeral:
                description: Whether the plane forgets the host soon after it goes.
                type: boolean
              evicted:
                description: Whether an operator has evicted the host.
                type: boolean
              group:
                description: The name of the host's WorkloadGroup.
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
              last:
                description: LastRegistration is what a registration said when it
                  went. It is empty if no replica saw that.
                properties:
                  address:
                    description: The host's last address.
                    type: string
                  agentVersion:
                    description: The version of its agent.
                    type: string
                  cause:
                    description: 'Why the registration was removed: Stopped or HostLost.'
                    type: string
                  hostname:
                    description: What the host called itself.
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    description: The labels that the host added to its group's.
                    type: object
                  locality:
                    description: The host's region/zone/subzone.
                    type: string
                  seen:
                    description: When the host was last seen.
                    format: date-time
                    type: string
                type: object
            required:
            - group
            - identity
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
