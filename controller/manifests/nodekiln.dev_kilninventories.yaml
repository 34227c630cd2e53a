---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: kilninventories.nodekiln.dev
spec:
  group: nodekiln.dev
  names:
    kind: KilnInventory
    listKind: KilnInventoryList
    plural: kilninventories
    singular: kilninventory
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: KilnInventory lists the packages and Go modules of all nodes
          that have the same ones. Its name is the SHA-256 of that list.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          data:
            description: Data is the list, as JSON in gzip, in base64. `nodekiln sbom`
              reads it.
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
        required:
        - data
        type: object
    served: true
    storage: true
