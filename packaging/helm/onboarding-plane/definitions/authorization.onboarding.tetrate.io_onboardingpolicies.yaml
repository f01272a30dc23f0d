---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: onboardingpolicies.authorization.onboarding.tetrate.io
spec:
  group: authorization.onboarding.tetrate.io
  names:
    kind: OnboardingPolicy
    listKind: OnboardingPolicyList
    plural: onboardingpolicies
    singular: onboardingpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.selectedGroups
      name: Groups
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Effective")].status
      name: Effective
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Effective")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          OnboardingPolicy allows hosts to join groups of its own namespace. There are
          no deny rules.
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
            description: Spec is what a policy allows.
            properties:
              allow:
                description: The rules. A host may join if any one rule admits it.
                items:
                  description: Rule lets any of its workloads join any of its groups.
                  properties:
                    onboard_to:
                      description: Another spelling of onboardTo.
                      items:
                        description: Target names groups.
                        properties:
                          workload_group_selector:
                            description: Another spelling of workloadGroupSelector.
                            properties:
                              matchExpressions:
                                description: Conditions that the group's labels must
                                  all meet.
                                items:
                                  description: LabelRequirement is a condition on
                                    one label.
                                  properties:
                                    key:
                                      description: The label's key.
                                      minLength: 1
                                      type: string
                                    operator:
                                      description: How the label is compared with
                                        the values.
                                      enum:
                                      - In
                                      - NotIn
                                      - Exists
                                      - DoesNotExist
                                      type: string
                                    values:
                                      description: The values, for In and NotIn.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                  x-kubernetes-validations:
                                  - message: values is required with In and NotIn,
                                      and forbidden with Exists and DoesNotExist
                                    rule: (has(self.values) && size(self.values) >
                                      0) == (self.operator in ['In', 'NotIn'])
                                maxItems: 16
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: Labels that the group must have.
                                type: object
                            type: object
                          workloadGroupSelector:
                            description: Matched against a WorkloadGroup's metadata.labels.
                              {} selects every group.
                            properties:
                              matchExpressions:
                                description: Conditions that the group's labels must
                                  all meet.
                                items:
                                  description: LabelRequirement is a condition on
                                    one label.
                                  properties:
                                    key:
                                      description: The label's key.
                                      minLength: 1
                                      type: string
                                    operator:
                                      description: How the label is compared with
                                        the values.
                                      enum:
                                      - In
                                      - NotIn
                                      - Exists
                                      - DoesNotExist
                                      type: string
                                    values:
                                      description: The values, for In and NotIn.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                  x-kubernetes-validations:
                                  - message: values is required with In and NotIn,
                                      and forbidden with Exists and DoesNotExist
                                    rule: (has(self.values) && size(self.values) >
                                      0) == (self.operator in ['In', 'NotIn'])
                                maxItems: 16
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: Labels that the group must have.
                                type: object
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: workloadGroupSelector is required, in one spelling;
                            {} selects every group
                          rule: has(self.workloadGroupSelector) != has(self.workload_group_selector)
                      maxItems: 32
                      minItems: 1
                      type: array
                    onboardTo:
                      description: The groups that those hosts may join.
                      items:
                        description: Target names groups.
                        properties:
                          workload_group_selector:
                            description: Another spelling of workloadGroupSelector.
                            properties:
                              matchExpressions:
                                description: Conditions that the group's labels must
                                  all meet.
                                items:
                                  description: LabelRequirement is a condition on
                                    one label.
                                  properties:
                                    key:
                                      description: The label's key.
                                      minLength: 1
                                      type: string
                                    operator:
                                      description: How the label is compared with
                                        the values.
                                      enum:
                                      - In
                                      - NotIn
                                      - Exists
                                      - DoesNotExist
                                      type: string
                                    values:
                                      description: The values, for In and NotIn.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                  x-kubernetes-validations:
                                  - message: values is required with In and NotIn,
                                      and forbidden with Exists and DoesNotExist
                                    rule: (has(self.values) && size(self.values) >
                                      0) == (self.operator in ['In', 'NotIn'])
                                maxItems: 16
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: Labels that the group must have.
                                type: object
                            type: object
                          workloadGroupSelector:
                            description: Matched against a WorkloadGroup's metadata.labels.
                              {} selects every group.
                            properties:
                              matchExpressions:
                                description: Conditions that the group's labels must
                                  all meet.
                                items:
                                  description: LabelRequirement is a condition on
                                    one label.
                                  properties:
                                    key:
                                      description: The label's key.
                                      minLength: 1
                                      type: string
                                    operator:
                                      description: How the label is compared with
                                        the values.
                                      enum:
                                      - In
                                      - NotIn
                                      - Exists
                                      - DoesNotExist
                                      type: string
                                    values:
                                      description: The values, for In and NotIn.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                  x-kubernetes-validations:
                                  - message: values is required with In and NotIn,
                                      and forbidden with Exists and DoesNotExist
                                    rule: (has(self.values) && size(self.values) >
                                      0) == (self.operator in ['In', 'NotIn'])
                                maxItems: 16
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: Labels that the group must have.
                                type: object
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: workloadGroupSelector is required, in one spelling;
                            {} selects every group
                          rule: has(self.workloadGroupSelector) != has(self.workload_group_selector)
                      maxItems: 32
                      minItems: 1
                      type: array
                    workloads:
                      description: The hosts that the rule admits. Each item has exactly
                        one of aws, gcp, azure and jwt, and all of its fields must
                        match.
                      items:
                        description: |-
                          Matcher describes hosts of one kind. All of its fields must hold, and a list
                          holds when any of its items does.
                        properties:
                          aws:
                            description: AWSMatcher describes hosts in AWS.
                            properties:
                              accounts:
                                description: 'The allowed account ids: twelve digits
                                  each, in quotes.'
                                items:
                                  pattern: ^[0-9]{12}$
                                  type: string
                                minItems: 1
                                type: array
                              ec2:
                                description: EC2Matcher describes EC2 instances.
                                properties:
                                  iam_role_names:
                                    description: Another spelling of iamRoleNames.
                                    items:
                                      minLength: 1
                                      type: string
                                    type: array
                                  iamRoleNames:
                                    description: The allowed names of the role in
                                      the instance profile. Empty allows any. Needs
                                      the cloud's API.
                                    items:
                                      minLength: 1
                                      type: string
                                    type: array
                                type: object
                              ecs:
                                description: ECSMatcher describes ECS tasks.
                                properties:
                                  clusters:
                                    description: The allowed names of the task's cluster.
                                      Empty allows any. Needs the cloud's API.
                                    items:
                                      minLength: 1
                                      type: string
                                    type: array
                                  iam_role_names:
                                    description: Another spelling of iamRoleNames.
                                    items:
                                      minLength: 1
                                      type: string
                                    type: array
                                  iamRoleNames:
                                    description: The allowed names of the task role.
                                      Empty allows any. Needs the cloud's API.
                                    items:
                                      minLength: 1
                                      type: string
                                    type: array
                                type: object
                              partitions:
                                description: The allowed partitions, such as aws.
                                  Empty allows any.
                                items:
                                  minLength: 1
                                  type: string
                                type: array
                              regions:
                                description: The allowed regions. Empty allows any.
                                items:
                                  minLength: 1
                                  type: string
                                type: array
                              zones:
                                description: The allowed availability zones. Empty
                                  allows any.
                                items:
                                  minLength: 1
                                  type: string
                                type: array
                            required:
                            - accounts
                            type: object
                            x-kubernetes-validations:
                            - message: at most one of the fields in [ec2 ecs] may
                                be set
                              rule: (has(self.ec2)?1:0)+(has(self.ecs)?1:0) <= 1
                          azure:
                            description: Matches hosts in Azure, ignoring case. Not
                              in Tetrate's format.
                            properties:
                              compute:
                                description: ComputeMatcher describes Azure virtual
                                  machines.
                                properties:
                                  names:
                                    description: The allowed names of the virtual
                                      machine. Empty allows any. Needs the cloud's
                                      API.
                                    items:
                                      minLength: 1
                                      type: string
                                    type: array
                                type: object
                              regions:
                                description: The allowed regions. Empty allows any.
                                  Needs the cloud's API.
                                items:
                                  minLength: 1
                                  type: string
                                type: array
                              resourceGroups:
                                description: The allowed resource groups. Empty allows
                                  any. Needs the cloud's API.
                                items:
                                  minLength: 1
                                  type: string
                                type: array
                              subscriptions:
                                description: The allowed subscription ids.
                                items:
                                  pattern: ^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                                  type: string
                                minItems: 1
                                type: array
                            required:
                            - subscriptions
                            type: object
                          gcp:
                            description: Matches hosts in Google Cloud. Not in Tetrate's
                              format.
                            properties:
                              gce:
                                description: GCEMatcher describes Compute Engine instances.
                                properties:
                                  serviceAccounts:
                                    description: The allowed e-mail addresses of the
                                      instance's service account. Empty allows any.
                                    items:
                                      minLength: 1
                                      type: string
                                    type: array
                                type: object
                              projects:
                                description: The allowed project ids, or project numbers
                                  in quotes.
                                items:
                                  minLength: 1
                                  type: string
                                minItems: 1
                                type: array
                              regions:
                                description: The allowed regions. Empty allows any.
                                items:
                                  minLength: 1
                                  type: string
                                type: array
                              zones:
                                description: The allowed zones. Empty allows any.
                                items:
                                  minLength: 1
                                  type: string
                                type: array
                            required:
                            - projects
                            type: object
                          jwt:
                            description: JWTMatcher describes hosts that an OIDC issuer
                              vouches for.
                            properties:
                              attributes:
                                description: Attributes that the token must all have.
                                items:
                                  description: Attribute is an attribute that a token
                                    must have.
                                  properties:
                                    name:
                                      description: The attribute's name.
                                      minLength: 1
                                      type: string
                                    values:
                                      description: The allowed values. Empty allows
                                        any.
                                      items:
                                        minLength: 1
                                        type: string
                                      type: array
                                  required:
                                  - name
                                  type: object
                                type: array
                              issuer:
                                description: The token's iss claim. It must match
                                  exactly, including any trailing slash.
                                pattern: ^https://[^/?#\s]+[^?#\s]*$
                                type: string
                              subjects:
                                description: The allowed values of the token's sub
                                  claim. Empty allows any.
                                items:
                                  pattern: ^[\x00-\x7F]+$
                                  type: string
                                type: array
                            required:
                            - issuer
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: exactly one of the fields in [aws gcp azure jwt]
                            must be set
                          rule: (has(self.aws)?1:0)+(has(self.gcp)?1:0)+(has(self.azure)?1:0)+(has(self.jwt)?1:0)
                            == 1
                      maxItems: 256
                      minItems: 1
                      type: array
                  required:
                  - workloads
                  type: object
                  x-kubernetes-validations:
                  - message: onboardTo is required, in one spelling
                    rule: has(self.onboardTo) != has(self.onboard_to)
                maxItems: 256
                minItems: 1
                type: array
            required:
            - allow
            type: object
          status:
            description: Whether the policy can admit any host. Not in Tetrate's format.
            properties:
              conditions:
                description: The condition Effective is true when every part of the
                  policy can admit a host.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The metadata.generation that this status describes.
                format: int64
                type: integer
              selectedGroups:
                description: How many groups the policy selects.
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
