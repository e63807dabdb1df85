---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
  name: volumemoves.berth.dev
spec:
  group: berth.dev
  names:
    kind: VolumeMove
    listKind: VolumeMoveList
    plural: volumemoves
    singular: volumemove
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.claim
      name: Claim
      type: string
    - jsonPath: .status.from
      name: From
      type: string
    - jsonPath: .status.to
      name: To
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: |-
          A VolumeMove asks for a claim's volume to be moved to another node, with the other volumes of its pods. Deleting it
          cancels the move, unless the volumes have been switched already.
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
            description: MoveSpec says what is to be moved.
            properties:
              claim:
                description: Claim names a claim in the move's own namespace.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: write only the claim's name, in lower case and without
                    pvc/
                  rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
              class:
                description: 'Class makes the move an import: the claim is of another
                  provisioner, and becomes one of this class of Berth''s.'
                maxLength: 253
                minLength: 1
                type: string
              from:
                description: From, if set, is the node to move from. If the volume
                  is on another by then, the move has nothing to do.
                maxLength: 253
                type: string
              onDrain:
                description: OnDrain makes a move that stops no pod. It waits for
                  a drain to do so, and lasts only while the node is cordoned.
                type: boolean
              size:
                description: Size is the bytes that an imported claim asks for, if
                  that is to be more than before.
                format: int64
                minimum: 1
                type: integer
              snapshots:
                description: Snapshots has snapshots of one node, each as NODE/ID.
                  Only a move in Berth's own namespace may name any.
                items:
                  maxLength: 512
                  type: string
                maxItems: 2000
                minItems: 1
                type: array
              to:
                description: To is the node to move to. Without it, Berth chooses
                  one.
                maxLength: 253
                type: string
              volume:
                description: Volume names a PersistentVolume that has no claim. Only
                  a move in Berth's own namespace may name one.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: write only the PersistentVolume's name, in lower case and
                    without pv/
                  rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
              whileCordoned:
                description: WhileCordoned has the move cancelled when the node in
                  From is no longer cordoned.
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: a move cannot be changed; delete it, and create another
              rule: self == oldSelf
            - message: name one of claim, volume and snapshots
              rule: '[has(self.claim), has(self.volume), has(self.snapshots)].exists_one(x,
                x)'
            - message: an import names a claim, and stays on its node
              rule: '!has(self.class) || has(self.claim) && !has(self.to)'
            - message: whileCordoned needs the node in from
              rule: '!has(self.whileCordoned) || has(self.from)'
            - message: only an import has a size
              rule: '!has(self.size) || has(self.class)'
          status:
            description: MoveStatus shows how a move stands. The record that decides
              about data is in its assignments.
            properties:
              claims:
                description: Claims has all the claims that move together.
                items:
                  type: string
                type: array
              conditions:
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
              from:
                description: From and To are the two nodes.
                type: string
              lastRejection:
                description: LastRejection is when the last of them was given up.
                  They are considered again some time later.
                format: date-time
                type: string
              message:
                description: Message says what the move is doing, or what it waits
                  for.
                type: string
              phase:
                description: A MovePhase says how far a move is.
                enum:
                - Pending
                - Copying
                - Stopping
                - Switching
                - CleaningUp
                - Cancelling
                - Succeeded
                - Failed
                type: string
              progress:
                description: MoveProgress counts the bytes of a move.
                properties:
                  done:
                    description: Done and Total are those of the volume or the snapshot
                      that is being copied. Total is 0 if it is not known.
                    format: int64
                    type: integer
                  rounds:
                    description: Rounds counts the rounds that have ended, and Sent
                      the data that they have sent.
                    format: int64
                    type: integer
                  sent:
                    format: int64
                    type: integer
                  total:
                    format: int64
                    type: integer
                type: object
              rejected:
                description: Rejected has the nodes that were chosen and given up.
                  Each of them ends one try.
                items:
                  type: string
                type: array
              to:
                type: string
              whyRejected:
                description: WhyRejected says why the last of them was given up.
                type: string
            type: object
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.onDrain
    - jsonPath: .status.from
    served: true
    storage: true
    subresources:
      status: {}
