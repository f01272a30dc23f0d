---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: jointokens.onboarding.mesh.internal
spec:
  group: onboarding.mesh.internal
  names:
    kind: JoinToken
    listKind: JoinTokenList
    plural: jointokens
    singular: jointoken
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.group
      name: Group
      type: string
    - jsonPath: .status.used
      name: Used
      type: integer
    - jsonPath: .spec.uses
      name: Uses
      type: integer
    - jsonPath: .spec.expiresAt
      name: Expires
      type: string
    - jsonPath: .spec.revoked
      name: Revoked
      type: boolean
    - jsonPath: .spec.secretName
      name: Secret
      priority: 1
      type: string
    - jsonPath: .status.problem
      name: Problem
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          JoinToken lets a number of hosts enroll in one group of its namespace. It
          holds only the hash of the secret.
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
            description: JoinTokenSpec is what a token allows.
            properties:
              allowedRanges:
                description: The CIDRs from which a host may connect to enroll. Empty
                  means anywhere.
                items:
                  maxLength: 49
                  type: string
                  x-kubernetes-validations:
                  - message: must be a CIDR such as 10.0.0.0/8
                    rule: isCIDR(self)
                maxItems: 64
                type: array
              ephemeral:
                description: Delete each host's enrollment soon after the host goes,
                  which suits an autoscaling group.
                type: boolean
              expiresAt:
                description: When the token stops enrolling hosts.
                format: date-time
                type: string
              group:
                description: The name of the WorkloadGroup.
                maxLength: 253
                minLength: 1
                type: string
              revoked:
                description: A revoked token enrolls nobody. Hosts that it has enrolled
                  stay.
                type: boolean
              roots:
                description: SHA-256 fingerprints of the roots by which the token
                  has a host verify the plane.
                items:
                  type: string
                type: array
              secretHash:
                description: SHA-256 of the secret, in hex. With secretName, the plane
                  fills this in.
                pattern: ^[0-9a-f]{64}$
                type: string
              secretName:
                description: The name of a Secret that the plane makes in this namespace,
                  with the keys "token" and "user-data".
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              uses:
                default: 1
                description: How many hosts may enroll.
                format: int32
                minimum: 1
                type: integer
            required:
            - expiresAt
            - group
            type: object
            x-kubernetes-validations:
            - message: set secretName, and the plane will put the token in a Secret
                of that name
              rule: has(self.secretName) || has(self.secretHash)
            - message: the token has been issued, so its group, secretName and secretHash
                must stay; apply the change, and do not replace the object, or declare
                a token of another name
              rule: '!has(oldSelf.secretName) || !has(oldSelf.secretHash) || has(self.secretHash)
                && self.secretHash == oldSelf.secretHash && self.group == oldSelf.group
                && has(self.secretName) && self.secretName == oldSelf.secretName'
          status:
            description: JoinTokenStatus counts a token's uses.
            properties:
              problem:
                description: Why the plane has not made the Secret that secretName
                  asks for.
                type: string
              recentKeys:
                description: The keys of the latest uses, so that a join that was
                  cut short can be repeated.
                items:
                  type: string
                type: array
              used:
                description: How many hosts have enrolled with the token.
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
