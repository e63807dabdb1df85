apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: assignments.berth.dev
  annotations: {helm.sh/resource-policy: keep}
spec:
  group: berth.dev
  scope: Cluster
  names: {kind: Assignment, listKind: AssignmentList, plural: assignments, singular: assignment}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    selectableFields: [{jsonPath: .spec.node}, {jsonPath: .spec.task}]
    additionalPrinterColumns:
    - {name: Node, type: string, jsonPath: .spec.node}
    - {name: Task, type: string, jsonPath: .spec.task}
    - {name: Volume, type: string, jsonPath: .spec.volume.name}
    - {name: Result, type: string, jsonPath: .status.result}
    - {name: In use, type: boolean, jsonPath: .status.inUse}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Message, type: string, jsonPath: .status.message, priority: 1}
    schema:
      openAPIV3Schema:
        description: One piece of work for one node's agent. Berth's controller writes the spec, and that agent the status.
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [node, task]
            properties:
              node:
                type: string
                maxLength: 253
                x-kubernetes-validations: [{rule: self == oldSelf, message: an assignment stays with its node}]
              task:
                type: string
                enum: [Report, Provision, Grow, Delete, Wipe, Attach, Withdraw, Detach, Revoke, Disown, Fence]
              attempt: {type: integer, description: Rises to have a task done again.}
              from: {type: string, description: The node that a Fence detaches from.}
              fenced: {type: boolean, description: A revoked attachment no longer keeps other nodes from the volume.}
              bound: {type: array, items: {type: string}, description: The discovered disks that may hold a claim's data.}
              volume:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                required: [id, driver]
                properties: {id: {type: string}, name: {type: string}, driver: {type: string}, pv: {type: string}}
          status:
            type: object
            properties:
              observedGeneration: {type: integer}
              result: {type: string, enum: [Working, Done, Failed, NoSpace, Waiting, Deferred]}
              message: {type: string}
              touched: {type: boolean, description: Something may have been changed.}
              capacity: {type: integer}
              kept: {type: object, additionalProperties: {type: string}}
              device: {type: string}
              inUse: {type: boolean, description: Stored before the node attaches or mounts.}
              used: {type: boolean, description: Stored before a pod is given the volume.}
              # Typed throughout, so that no node can store what the controller could not read.
              inventory:
                type: object
                properties:
                  pools:
                    type: array
                    items:
                      type: object
                      properties:
                        name: {type: string}
                        path: {type: string}
                        total: {type: integer}
                        free: {type: integer}
                        volumes: {type: integer}
                        problem: {type: string}
                  drivers:
                    type: array
                    items:
                      type: object
                      properties:
                        name: {type: string}
                        pooled: {type: boolean}
                        attaches: {type: boolean}
                        remoteDetach: {type: boolean}
                        problem: {type: string}
                  disks:
                    type: array
                    items:
                      type: object
                      properties:
                        name: {type: string}
                        path: {type: string}
                        device: {type: boolean}
                        capacity: {type: integer}
                        drive: {type: string}
                        unfit: {type: string}
                        used: {type: boolean}
                        from:
                          type: object
                          properties:
                            path: {type: string}
                            class: {type: string}
                            directories: {type: boolean}
                            volumeMode: {type: string}
                            fsType: {type: string}
                            wipe: {type: string}
                            reclaimPolicy: {type: string}
