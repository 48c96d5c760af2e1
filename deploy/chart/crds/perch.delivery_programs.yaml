---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: programs.perch.delivery
spec:
  group: perch.delivery
  names:
    categories:
    - perch
    kind: Program
    listKind: ProgramList
    plural: programs
    singular: program
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.hosts
      name: Hosts
      type: integer
    - jsonPath: .status.serving
      name: Serving
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Why
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Program runs one process on each host that its selector matches. A Service leads to those processes
          if its selector is `perch.delivery/program: NAME`, and a RolloutPolicy guards it like any other workload.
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
            description: Spec says what runs, and where.
            properties:
              drain:
                description: Drain is how long a process is kept after it has left
                  its Services, for requests in flight. The default is 10s.
                maxLength: 24
                type: string
                x-kubernetes-validations:
                - message: write a number with a unit (ms, s, m or h), such as 30s
                    or 1h30m
                  rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
              hostSelector:
                description: HostSelector chooses among the Hosts that list this namespace.
                  An empty one chooses them all.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              maxParallel:
                description: MaxParallel is how many hosts start the new version at
                  once when it replaces the old. The default is a quarter of them,
                  rounded up.
                format: int32
                minimum: 1
                type: integer
              progressDeadline:
                description: ProgressDeadline is how long a new process may take to
                  become ready. The default is 10m.
                maxLength: 24
                type: string
                x-kubernetes-validations:
                - message: write a number with a unit (ms, s, m or h), such as 30s
                    or 1h30m
                  rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
              template:
                description: Template is the version to run. Each change of it is
                  a release.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations are part of the version, and mean nothing
                      else. `perch restart` sets one.
                    type: object
                  artifact:
                    description: Artifact has the program's files.
                    properties:
                      digest:
                        description: Digest is what `perch push` printed, or else
                          `sha256:` and the archive's checksum.
                        maxLength: 71
                        type: string
                        x-kubernetes-validations:
                        - message: 'write sha256: and 64 lower-case hexadecimal digits'
                          rule: self.matches('^sha256:[0-9a-f]{64}$')
                      plainHTTP:
                        description: PlainHTTP reaches a registry without TLS.
                        type: boolean
                      secretName:
                        description: SecretName is a Secret with username and password,
                          or .dockerconfigjson, and optionally ca.crt. The hosts get
                          a copy.
                        maxLength: 253
                        type: string
                      url:
                        description: |-
                          URL is oci://HOST/REPOSITORY:TAG for an artifact of `perch push`, or the https:// or http:// address of a .tar.gz.
                          The tag only names the version in messages.
                        maxLength: 1024
                        type: string
                        x-kubernetes-validations:
                        - message: write oci://HOST/REPOSITORY:TAG or https://HOST/PATH,
                            with no credentials, query or digest
                          rule: self.matches('^(oci|https?)://[^/@?#\\s]+/[^@?#\\s]+$')
                    required:
                    - digest
                    - url
                    type: object
                  command:
                    description: |-
                      Command is the program and its arguments. It runs in the artifact's folder, without a shell. The first entry is
                      a path in the artifact, or an absolute path on the host. In the others, `$(NAME)` stands for a variable of the environment.
                    items:
                      type: string
                    maxItems: 256
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: atomic
                  env:
                    description: Env is its environment, besides PORT, HOME, PATH,
                      USER and Perch's own PERCH_ variables.
                    items:
                      description: ProgramVariable is a variable of a program's environment.
                      properties:
                        name:
                          description: Name is its name.
                          maxLength: 200
                          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                          type: string
                          x-kubernetes-validations:
                          - message: 'Perch sets PORT and the names that start with
                              PERCH_: choose another name'
                            rule: self != 'PORT' && !self.startsWith('PERCH_')
                        value:
                          description: Value is its value. In it, `$(NAME)` stands
                            for one of Perch's variables, or an earlier one of this
                            list.
                          type: string
                        valueFrom:
                          description: ValueFrom takes the value from the program's
                            namespace.
                          properties:
                            configMapKeyRef:
                              description: ConfigMapKeyRef is a key of a ConfigMap.
                              properties:
                                key:
                                  description: Key is the key.
                                  minLength: 1
                                  type: string
                                name:
                                  description: Name is the object's name.
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                            secretKeyRef:
                              description: SecretKeyRef is a key of a Secret.
                              properties:
                                key:
                                  description: Key is the key.
                                  minLength: 1
                                  type: string
                                name:
                                  description: Name is the object's name.
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: set either secretKeyRef or configMapKeyRef
                            rule: has(self.secretKeyRef) != has(self.configMapKeyRef)
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: set either value or valueFrom
                        rule: '!(has(self.value) && has(self.valueFrom))'
                    maxItems: 256
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  port:
                    description: |-
                      Port is the first of the program's two ports. Each process must listen on the one that it is given in the variable PORT.
                      Leave it out for a program that serves no requests.
                    format: int32
                    maximum: 65534
                    minimum: 1
                    type: integer
                  readiness:
                    description: Readiness says when a process may get requests.
                    properties:
                      after:
                        description: After is how long a process must have run before
                          it can be ready. The default is 0, or 5s for a program with
                          no port.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: write a number with a unit (ms, s, m or h), such
                            as 30s or 1h30m
                          rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                      path:
                        description: Path is requested over HTTP, and a status from
                          200 to 399 passes. Without it, the port only has to accept
                          a connection.
                        maxLength: 1024
                        pattern: ^/[!-~]*$
                        type: string
                      period:
                        description: Period is the time between checks, and how long
                          each may take. The default is 2s.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: write a number with a unit (ms, s, m or h), such
                            as 30s or 1h30m
                          rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                    type: object
                  secondPort:
                    description: SecondPort is for a version that starts while another
                      has the first. The default is port + 1.
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                  stopTimeout:
                    description: StopTimeout is how long a process has after SIGTERM,
                      before it is killed. The default is 30s.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: write a number with a unit (ms, s, m or h), such as
                        30s or 1h30m
                      rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                  user:
                    description: User is the account that it runs as. The host's configuration
                      must allow it. The default is the first that it allows, other
                      than root.
                    pattern: ^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}$
                    type: string
                required:
                - artifact
                - command
                type: object
                x-kubernetes-validations:
                - message: 'secondPort is the port of a second version: set port too,
                    to another number'
                  rule: '!has(self.secondPort) || has(self.port) && self.port != self.secondPort'
                - message: 'readiness.path is requested on the program''s port: set
                    port'
                  rule: has(self.port) || !has(self.readiness) || !has(self.readiness.path)
            required:
            - hostSelector
            - template
            type: object
          status:
            default:
              observedGeneration: -1
            description: Status says what runs on each host.
            properties:
              candidate:
                description: Candidate is the version that a run has started beside
                  stable.
                properties:
                  config:
                    description: Config lists the copies from which it reads its ConfigMaps
                      and Secrets, if a policy tracks them.
                    items:
                      description: ConfigCopy names the immutable copy of a ConfigMap's
                        or Secret's contents.
                      properties:
                        copy:
                          description: Copy is the copy's name.
                          type: string
                        kind:
                          description: Kind is ConfigMap or Secret.
                          type: string
                        name:
                          description: Name is the original's name.
                          type: string
                      required:
                      - copy
                      - kind
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  hash:
                    description: Hash tells it from other versions.
                    type: string
                  hosts:
                    description: Hosts is on how many it should run.
                    format: int32
                    type: integer
                  of:
                    description: Of is how many there were to choose from.
                    format: int32
                    type: integer
                  promoted:
                    description: Promoted means that it has passed. On its hosts it
                      then takes stable's place in the Services that select both.
                    type: boolean
                  template:
                    description: Template is the template.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - hash
                - hosts
                - of
                - template
                type: object
              conditions:
                description: Conditions are Ready, Reconciling and Stalled.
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
              exclusive:
                description: Exclusive makes older versions leave the Services even
                  where stable is not ready, as after a blue/green switch.
                type: boolean
              held:
                description: Held says why the template is not being released.
                properties:
                  hash:
                    description: Hash is the template's.
                    type: string
                  message:
                    description: Message says why.
                    type: string
                required:
                - hash
                - message
                type: object
              hosts:
                description: Hosts is how many hosts are selected.
                format: int32
                type: integer
              instances:
                description: Instances are the processes, in order of host.
                items:
                  description: ProgramInstance is one version of a program on one
                    host. Its times are by the controller's clock.
                  properties:
                    changedAt:
                      description: ChangedAt is when serving last changed.
                      format: date-time
                      type: string
                    crashedAt:
                      description: CrashedAt is when restarts last rose.
                      format: date-time
                      type: string
                    createdAt:
                      description: CreatedAt is when it was asked for.
                      format: date-time
                      type: string
                    hash:
                      description: Hash is the version's.
                      type: string
                    host:
                      description: Host is the host's name.
                      type: string
                    message:
                      description: Message says why it is not ready.
                      type: string
                    outOfContact:
                      description: OutOfContact means that its host is Silent, or
                        has stopped accepting connections.
                      type: boolean
                    port:
                      description: Port is where it listens.
                      format: int32
                      type: integer
                    reached:
                      description: Reached means that its port has accepted the controller's
                        connections, so that their failure is a sign of trouble.
                      type: boolean
                    restarts:
                      description: Restarts is how often the process has ended by
                        itself.
                      format: int32
                      type: integer
                    retiring:
                      description: Retiring means that it has left its Services, and
                        is stopped after its drain.
                      type: boolean
                    serving:
                      description: Serving means that it counts as ready, and is among
                        the endpoints of the Services that select it.
                      type: boolean
                    state:
                      description: State is what the agent last said. It is left out
                        until the agent has answered.
                      enum:
                      - Preparing
                      - Blocked
                      - Starting
                      - Ready
                      - NotReady
                      - Exited
                      - Stopped
                      type: string
                    unreachable:
                      description: Unreachable means that it has left its Services
                        because those connections fail, while other processes accept
                        them.
                      type: boolean
                  required:
                  - createdAt
                  - hash
                  - host
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              outOfContact:
                description: OutOfContact names the selected hosts that are Silent,
                  or have stopped accepting connections.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              serving:
                description: Serving is how many hosts have a ready process, of any
                  version.
                format: int32
                type: integer
              stable:
                description: Stable is the version for every host. It follows the
                  template, or else the RolloutPolicy that guards the program.
                properties:
                  config:
                    description: Config lists the copies from which it reads its ConfigMaps
                      and Secrets, if a policy tracks them.
                    items:
                      description: ConfigCopy names the immutable copy of a ConfigMap's
                        or Secret's contents.
                      properties:
                        copy:
                          description: Copy is the copy's name.
                          type: string
                        kind:
                          description: Kind is ConfigMap or Secret.
                          type: string
                        name:
                          description: Name is the original's name.
                          type: string
                      required:
                      - copy
                      - kind
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  hash:
                    description: Hash tells it from other versions.
                    type: string
                  template:
                    description: Template is the template.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - hash
                - template
                type: object
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name is used as a label value: use up to 63 lower-case
            letters, digits and hyphens'
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
