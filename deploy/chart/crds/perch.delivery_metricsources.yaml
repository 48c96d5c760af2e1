---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: metricsources.perch.delivery
spec:
  group: perch.delivery
  names:
    categories:
    - perch
    kind: MetricSource
    listKind: MetricSourceList
    plural: metricsources
    singular: metricsource
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.address
      name: Address
      type: string
    - jsonPath: .spec.preset
      name: Preset
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          MetricSource says where request metrics are, in a Prometheus or on the targets themselves, and how to find a version's.
          Policies use the one named "default" unless they name another.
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
            description: MetricSourceSpec says where request metrics are, and which
              to read.
            properties:
              address:
                description: Address is the base URL of Prometheus, or of anything
                  that serves its query API. It may be left out if there are targets.
                maxLength: 2048
                type: string
              allowedNamespaces:
                description: AllowedNamespaces are the namespaces whose policies may
                  use the source. If unset, all may.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 4096
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              auth:
                description: Auth says how to authenticate to Prometheus, or without
                  an address to the targets. Its Secrets are in the controller's namespace.
                properties:
                  basic:
                    description: Basic is HTTP basic authentication.
                    properties:
                      password:
                        description: Password is the Secret key with the password.
                        properties:
                          key:
                            description: Key is the key within the Secret.
                            minLength: 1
                            type: string
                          name:
                            description: Name is the Secret's name.
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      username:
                        description: Username is the user's name.
                        type: string
                    required:
                    - password
                    - username
                    type: object
                  bearerToken:
                    description: BearerToken is sent in the Authorization header.
                    properties:
                      key:
                        description: Key is the key within the Secret.
                        minLength: 1
                        type: string
                      name:
                        description: Name is the Secret's name.
                        minLength: 1
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  headers:
                    description: Headers are added to every request, such as X-Scope-OrgID
                      for Mimir.
                    items:
                      description: MetricSourceHeader is one HTTP header, with either
                        a value or a Secret that contains it.
                      properties:
                        name:
                          description: Name is the header's name.
                          type: string
                        value:
                          description: Value is the header's value.
                          type: string
                        valueFrom:
                          description: ValueFrom is the Secret key with the header's
                            value.
                          properties:
                            key:
                              description: Key is the key within the Secret.
                              minLength: 1
                              type: string
                            name:
                              description: Name is the Secret's name.
                              minLength: 1
                              type: string
                          required:
                          - key
                          - name
                          type: object
                      required:
                      - name
                      type: object
                    maxItems: 16
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  oauth2:
                    description: OAuth2 gets tokens with the client credentials grant.
                    properties:
                      clientID:
                        description: ClientID is the client's identifier.
                        type: string
                      clientSecret:
                        description: ClientSecret is the Secret key with the client's
                          secret.
                        properties:
                          key:
                            description: Key is the key within the Secret.
                            minLength: 1
                            type: string
                          name:
                            description: Name is the Secret's name.
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      scopes:
                        description: Scopes are the scopes to ask for.
                        items:
                          type: string
                        type: array
                        x-kubernetes-list-type: atomic
                      tokenURL:
                        description: TokenURL is the token endpoint.
                        type: string
                    required:
                    - clientID
                    - clientSecret
                    - tokenURL
                    type: object
                  tls:
                    description: TLS sets the authority to trust and the client certificate.
                    properties:
                      ca:
                        description: CA is the Secret key with the authorities to
                          trust in place of the system's.
                        properties:
                          key:
                            description: Key is the key within the Secret.
                            minLength: 1
                            type: string
                          name:
                            description: Name is the Secret's name.
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      cert:
                        description: Cert is the Secret key with the client certificate.
                        properties:
                          key:
                            description: Key is the key within the Secret.
                            minLength: 1
                            type: string
                          name:
                            description: Name is the Secret's name.
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      key:
                        description: Key is the Secret key with the client certificate's
                          private key.
                        properties:
                          key:
                            description: Key is the key within the Secret.
                            minLength: 1
                            type: string
                          name:
                            description: Name is the Secret's name.
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      serverName:
                        description: ServerName is the name to expect in the server's
                          certificate, if not the address's host.
                        type: string
                    type: object
                type: object
              policyQueries:
                description: |-
                  PolicyQueries says what a policy's own queries may read. With Confined, the default, they read only the series of the
                  policy's namespace and Service. With Allowed, they may read every series in this Prometheus. With Refused, they are not run.
                enum:
                - Confined
                - Allowed
                - Refused
                type: string
              preset:
                description: Preset names the built-in selectors for a gateway, a
                  mesh or an instrumentation library.
                enum:
                - traefik
                - istio
                - linkerd
                - envoy-gateway
                - opentelemetry
                - client-golang
                type: string
              prometheusOnly:
                description: PrometheusOnly keeps Perch from reading the targets itself.
                  A bad release then fails more requests, the slower Prometheus scrapes.
                type: boolean
              replicaLabels:
                description: |-
                  ReplicaLabels are the labels that tell the members of a Prometheus pair apart. Series that differ
                  only in these are counted once. The default is prometheus_replica, replica and __replica__.
                items:
                  type: string
                maxItems: 8
                type: array
                x-kubernetes-list-type: atomic
              scrapeInterval:
                description: ScrapeInterval is how often Prometheus scrapes these
                  metrics. If unset, it is found from the samples.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 30s, 10m or 1h30m
                  rule: self.matches('^([0-9]{1,5}([.][0-9]{1,9})?(ms|s|m|h)){1,4}$')
              selectors:
                description: Selectors describe request metrics that no preset covers.
                  What they find is added up.
                items:
                  description: MetricSelector describes one family of request metrics.
                  properties:
                    abandoned:
                      description: |-
                        Abandoned says which series count requests that the client gave up. If unset, it is inferred from the statuses
                        under errors: 499 for HTTP, and Canceled for gRPC.
                      items:
                        additionalProperties:
                          type: string
                        description: LabelPatterns maps label names to regular expressions.
                          A series matches if each expression matches its label's
                          whole value.
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    clientErrors:
                      description: ClientErrors says which series count answers such
                        as 404. If unset, it is inferred from the statuses under errors.
                      items:
                        additionalProperties:
                          type: string
                        description: LabelPatterns maps label names to regular expressions.
                          A series matches if each expression matches its label's
                          whole value.
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    countsUnrouted:
                      description: |-
                        CountsUnrouted says that the series also count requests that do not come through the Service's routes, as a mesh's do.
                        It is implied for metrics by pod, and for Istio's.
                      type: boolean
                    errors:
                      description: 'Errors says which series count failed requests:
                        those that match any entry.'
                      items:
                        additionalProperties:
                          type: string
                        description: LabelPatterns maps label names to regular expressions.
                          A series matches if each expression matches its label's
                          whole value.
                        type: object
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    ignore:
                      description: Ignore says which series to leave out, such as
                        those of health probes.
                      items:
                        additionalProperties:
                          type: string
                        description: LabelPatterns maps label names to regular expressions.
                          A series matches if each expression matches its label's
                          whole value.
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    labels:
                      additionalProperties:
                        type: string
                      description: |-
                        Labels picks the series of one version. It must use $service, $pods or $hash, and may use $workload and $port.
                        It must also use $namespace, unless the source allows only one namespace or policyQueries is Allowed.
                      type: object
                    latency:
                      description: Latency is the name of the classic or native histogram
                        of request durations, without _bucket.
                      type: string
                    latencyUnit:
                      description: LatencyUnit is the histogram's unit. The default
                        is Seconds.
                      enum:
                      - Seconds
                      - Milliseconds
                      type: string
                    redirects:
                      description: Redirects says which series count answers such
                        as 302. If unset, it is inferred from the statuses under errors.
                      items:
                        additionalProperties:
                          type: string
                        description: LabelPatterns maps label names to regular expressions.
                          A series matches if each expression matches its label's
                          whole value.
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    requests:
                      description: Requests is the name of the counter of requests.
                        If unset, the latency histogram's count is used.
                      type: string
                    statuses:
                      description: |-
                        Statuses is a regular expression for the names of extra counters. They give the outcome of requests that are
                        already counted, and add no requests. Match them by the label __name__ in errors and the other lists.
                      maxLength: 256
                      type: string
                    unavailable:
                      description: Unavailable says which series count requests that
                        no backend answered. They are errors too.
                      items:
                        additionalProperties:
                          type: string
                        description: LabelPatterns maps label names to regular expressions.
                          A series matches if each expression matches its label's
                          whole value.
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - errors
                  - labels
                  type: object
                maxItems: 8
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              targets:
                description: Targets are the pages of metrics that Perch reads during
                  a run. If left out, it asks Prometheus which they are.
                items:
                  description: MetricTarget is one page of metrics, or that of each
                    of some pods. It has either url, or selector and port.
                  properties:
                    namespace:
                      description: Namespace is that of the pods. If left out, it
                        is the namespace of the policy that is being judged.
                      maxLength: 63
                      type: string
                    path:
                      description: Path is that of the pods' page. The default is
                        /metrics.
                      maxLength: 256
                      type: string
                    port:
                      anyOf:
                      - type: integer
                      - type: string
                      description: Port is the name or number of the pods' port.
                      x-kubernetes-int-or-string: true
                    scheme:
                      description: Scheme is http, the default, or https.
                      enum:
                      - http
                      - https
                      type: string
                    selector:
                      description: Selector picks the pods. Their series get the labels
                        namespace and pod, unless they have them.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector
                            requirements. The requirements are ANDed.
                          items:
                            description: |-
                              A label selector requirement is a selector that contains values, a key, and an operator that
                              relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector
                                  applies to.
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
                    url:
                      description: URL is the address of one process's page. Do not
                        give that of a Service with several pods, since each has its
                        own counters.
                      maxLength: 2048
                      type: string
                  type: object
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
            type: object
            x-kubernetes-validations:
            - message: set either preset or selectors
              rule: has(self.preset) != has(self.selectors)
            - message: set address to your Prometheus, or list targets
              rule: has(self.address) || has(self.targets)
          status:
            default:
              observedGeneration: -1
            description: MetricSourceStatus says whether the source works.
            properties:
              conditions:
                description: |-
                  Conditions has Ready, which is true when Prometheus answers, or without an address the targets do. Its reason, SeriesFound or NoSeries, says whether
                  the selectors match anything.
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
                description: ObservedGeneration is the generation that the conditions
                  describe.
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
