---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: rolloutruns.perch.delivery
spec:
  group: perch.delivery
  names:
    categories:
    - perch
    kind: RolloutRun
    listKind: RolloutRunList
    plural: rolloutruns
    shortNames:
    - rr
    singular: rolloutrun
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.step
      name: Step
      type: integer
    - jsonPath: .status.weight
      name: Weight
      type: number
    - jsonPath: .spec.candidate.images[0]
      name: Candidate
      type: string
    - jsonPath: .spec.stable.images[0]
      name: Stable
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Why
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          RolloutRun is one release: a copy of the policy, both versions, the steps taken and the verdict. Perch creates it.
          People control it through the commands in its spec.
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
            description: Spec is fixed when the run starts, except for the commands.
            properties:
              abort:
                description: Abort rolls the run back. It needs the verb abort.
                type: boolean
              abortedBy:
                description: AbortedBy is the authenticated user who set abort. Perch
                  fills it in.
                type: string
              approvals:
                description: Approvals let the run past the steps that ask for one.
                  Adding one needs the verb approve.
                items:
                  description: Approval lets a run past one step.
                  properties:
                    at:
                      description: At is when the approval was given. Perch fills
                        it in.
                      format: date-time
                      type: string
                    by:
                      description: By is the authenticated user who approved. Perch
                        fills it in.
                      type: string
                    step:
                      description: Step is the step's number, from 1. The preview
                        of a blue/green run is step 1.
                      format: int32
                      minimum: 1
                      type: integer
                  required:
                  - step
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - step
                x-kubernetes-list-type: map
              candidate:
                description: Candidate is the new version.
                properties:
                  config:
                    description: Config lists the copies of its ConfigMaps and Secrets,
                      if the policy tracks them.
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
                    description: Hash tells it from other versions. For a Deployment,
                      it is the pod-template-hash label of its pods.
                    type: string
                  images:
                    description: Images are its containers' images.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  replicaSet:
                    description: ReplicaSet is the name of its ReplicaSet, if the
                      workload is a Deployment.
                    type: string
                  template:
                    description: Template is its pod template.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - hash
                - template
                type: object
              defaultSteps:
                description: 'DefaultSteps says that the policy lists no steps. Their
                  weights are then fitted to the traffic: see status.weights.'
                type: boolean
              fault:
                description: Fault is set if the candidate had been promoted and has
                  failed since. The run takes no steps, and only goes back to stable.
                properties:
                  at:
                    description: At is when it was found.
                    format: date-time
                    type: string
                  check:
                    description: Check names the criterion or comparison that failed.
                      It is left out for a fault of the pods.
                    type: string
                  message:
                    description: Message gives the figures.
                    type: string
                  reason:
                    description: Reason is one word for it.
                    type: string
                required:
                - at
                - message
                - reason
                type: object
              method:
                description: Method is PodCount or Recreate, if the candidate gets
                  its share neither by routes nor by blue/green.
                type: string
              number:
                description: Number counts the policy's runs from 1.
                format: int64
                type: integer
              origin:
                description: Origin is the commit that the candidate came from, if
                  a Delivery applied it.
                properties:
                  commit:
                    description: Commit is the revision's commit.
                    properties:
                      author:
                        description: Author is who wrote it.
                        type: string
                      id:
                        description: ID is the commit's id. For an OCI artifact it
                          is the commit that the artifact names as its source, or
                          else its digest.
                        type: string
                      ref:
                        description: Ref is the branch or tag by which it was found.
                        type: string
                      subject:
                        description: Subject is the first line of its message.
                        type: string
                    required:
                    - id
                    type: object
                  delivery:
                    description: Delivery is the Delivery, as NAMESPACE/NAME.
                    type: string
                  number:
                    description: Number is the revision's number in the Delivery's
                      history.
                    format: int64
                    type: integer
                  pipeline:
                    description: Pipeline is set if a pipeline gave the Delivery the
                      revision.
                    properties:
                      bakeSeconds:
                        description: BakeSeconds is the stage's bake. A promoted version
                          is watched for at least that long.
                        format: int64
                        type: integer
                      goingBack:
                        description: GoingBack is true if the revision replaces a
                          release that has failed.
                        type: boolean
                      name:
                        description: Name is the pipeline, as NAMESPACE/NAME. It may
                          be in another cluster.
                        type: string
                      release:
                        description: Release is the release's number. It is left out
                          for what the Delivery had before the pipeline.
                        format: int64
                        type: integer
                      uid:
                        description: UID tells it from an earlier pipeline of that
                          name.
                        type: string
                    type: object
                required:
                - commit
                - delivery
                - number
                type: object
              paused:
                description: Paused keeps the run at its step. It is still judged,
                  and can still roll back. It needs the verb pause.
                type: boolean
              policy:
                description: Policy is the policy's spec at the start, with the workload,
                  the defaults and the minimums filled in.
                properties:
                  analysis:
                    description: Analysis says how the new version is judged.
                    properties:
                      compare:
                        description: Compare tunes the statistical comparison of the
                          candidate with stable.
                        properties:
                          clientErrors:
                            description: ClientErrors tunes the comparison of answers
                              such as 404 and 401.
                            properties:
                              disabled:
                                description: Disabled turns this part of the comparison
                                  off.
                                type: boolean
                              tolerance:
                                description: |-
                                  Tolerance is the share of requests that the candidate may answer with a client error, out of those that stable
                                  would serve. Extra requests, such as a crawler's, do not count. The default is 0.1.
                                maximum: 0.9
                                minimum: 0.01
                                type: number
                            type: object
                          cpu:
                            description: CPU tunes the comparison of CPU use. The
                              default tolerance is 1.5 times that of stable's busiest
                              pod.
                            properties:
                              disabled:
                                description: Disabled turns this part of the comparison
                                  off.
                                type: boolean
                              tolerance:
                                description: Tolerance is how many times worse than
                                  stable's pods the candidate's may be and still count
                                  as healthy.
                                maximum: 100
                                minimum: 1
                                type: number
                            type: object
                          disabled:
                            description: Disabled turns the whole comparison off.
                              The criteria still apply.
                            type: boolean
                          errors:
                            description: Errors tunes the comparison of failed and
                              of unanswered requests.
                            properties:
                              disabled:
                                description: Disabled turns this part of the comparison
                                  off.
                                type: boolean
                              tolerance:
                                description: Tolerance is how many times as often
                                  as stable the candidate may fail and still count
                                  as healthy. The default is 1.5.
                                maximum: 100
                                minimum: 1
                                type: number
                            type: object
                          falseRollbackRate:
                            description: |-
                              FalseRollbackRate is the share of healthy releases that the comparison may roll back,
                              over a whole run and all its checks. A lower rate needs more evidence. The default is 0.01.
                            maximum: 0.2
                            minimum: 1e-06
                            type: number
                          latency:
                            description: Latency tunes the comparison of median and
                              tail latency.
                            properties:
                              disabled:
                                description: Disabled turns this part of the comparison
                                  off.
                                type: boolean
                              tolerance:
                                description: Tolerance is how many times as long as
                                  stable the candidate may take and still count as
                                  healthy. The default is 1.2.
                                maximum: 100
                                minimum: 1
                                type: number
                              warmup:
                                description: |-
                                  Warmup is how long after the candidate's first request its latency is ignored. A promotion waits until latency
                                  has been compared after the warm-up. A new pod's CPU, memory and work get the same time. The default is 30s.
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration such as 30s, 10m or
                                    1h30m
                                  rule: self.matches('^([0-9]{1,5}([.][0-9]{1,9})?(ms|s|m|h)){1,4}$')
                            type: object
                          memory:
                            description: Memory tunes the comparison of memory use
                              and growth. The default tolerance is 1.5 times that
                              of stable's largest pod.
                            properties:
                              disabled:
                                description: Disabled turns this part of the comparison
                                  off.
                                type: boolean
                              tolerance:
                                description: Tolerance is how many times worse than
                                  stable's pods the candidate's may be and still count
                                  as healthy.
                                maximum: 100
                                minimum: 1
                                type: number
                            type: object
                          readiness:
                            description: Readiness tunes the comparison of how often
                              pods stop being ready. The default tolerance is 2 times
                              as often.
                            properties:
                              disabled:
                                description: Disabled turns this part of the comparison
                                  off.
                                type: boolean
                              tolerance:
                                description: Tolerance is how many times worse than
                                  stable's pods the candidate's may be and still count
                                  as healthy.
                                maximum: 100
                                minimum: 1
                                type: number
                            type: object
                          restarts:
                            description: |-
                              Restarts tunes the comparison of restarts and OOM kills. The default tolerance is 2 times as often.
                              Like the parts below, it is for a canary by pod count and for Recreate.
                            properties:
                              disabled:
                                description: Disabled turns this part of the comparison
                                  off.
                                type: boolean
                              tolerance:
                                description: Tolerance is how many times worse than
                                  stable's pods the candidate's may be and still count
                                  as healthy.
                                maximum: 100
                                minimum: 1
                                type: number
                            type: object
                          work:
                            description: |-
                              Work tunes the comparison of how much work gets done. The default tolerance is 2, for half as much as stable's least
                              busy pod does. Work that fails is compared as errors says.
                            properties:
                              disabled:
                                description: Disabled turns this part of the comparison
                                  off.
                                type: boolean
                              tolerance:
                                description: Tolerance is how many times worse than
                                  stable's pods the candidate's may be and still count
                                  as healthy.
                                maximum: 100
                                minimum: 1
                                type: number
                            type: object
                        type: object
                      criteria:
                        description: Criteria are conditions that must stay true in
                          every step.
                        items:
                          description: Criterion is a condition that must stay true.
                          properties:
                            expr:
                              description: |-
                                Expr is an expr-lang expression, such as "candidate.p99 < 0.5". Both candidate and stable offer
                                requests, rps, errorRate, clientErrorRate, availability, p50, p90, p95 and p99 (in seconds) over the step so far,
                                and ready (the share of pods), restarts and queries.NAME as they are now.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            name:
                              description: Name identifies the criterion in status,
                                events and alerts.
                              maxLength: 63
                              pattern: ^[A-Za-z0-9][A-Za-z0-9_-]*$
                              type: string
                            observeOnly:
                              description: ObserveOnly reports the criterion's state,
                                but never lets it delay or roll back a release.
                              type: boolean
                          required:
                          - expr
                          - name
                          type: object
                        maxItems: 32
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      jsonQueries:
                        description: 'JSONQueries are queries to other metric stores:
                          HTTP requests that give JSON. Criteria read them like queries.'
                        items:
                          description: |-
                            JSONQuery is an HTTP request whose answer is JSON, and the path to one number in it. The URL's path and query, params,
                            headers and body may use $namespace, $workload, $service, $replicaSet, $pods, $hash, $window, $from, $to and ${secret.KEY}.
                          properties:
                            basicAuth:
                              description: BasicAuth sends the Secret's keys username
                                and password.
                              type: boolean
                            body:
                              description: Body is JSON, unless a Content-Type header
                                says otherwise.
                              maxLength: 8192
                              type: string
                            equals:
                              description: Equals makes the number 1 where the path
                                leads to exactly this text, and 0 where it leads to
                                anything else.
                              maxLength: 256
                              type: string
                            errorPath:
                              description: ErrorPath leads to where the store reports
                                a failure in an answer of status 200. Any value there
                                counts as an outage.
                              maxLength: 256
                              type: string
                            headers:
                              description: Headers are sent with the request. Write
                                a credential as ${secret.KEY}.
                              items:
                                description: NameValue is a header, cookie or query
                                  parameter.
                                properties:
                                  name:
                                    description: Name is its name.
                                    maxLength: 256
                                    minLength: 1
                                    type: string
                                  value:
                                    description: Value is plain text, not a pattern.
                                    maxLength: 1024
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              maxItems: 16
                              type: array
                              x-kubernetes-list-type: atomic
                            interval:
                              description: Interval is the time between requests.
                                The default is 30s.
                              maxLength: 24
                              type: string
                              x-kubernetes-validations:
                              - message: write a number with a unit (ms, s, m or h),
                                  such as 30s or 1h30m
                                rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                            method:
                              description: Method is the HTTP method. The default
                                is POST if there is a body, and else GET.
                              enum:
                              - GET
                              - POST
                              - PUT
                              type: string
                            name:
                              description: Name is how criteria read the number, as
                                candidate.queries.NAME and stable.queries.NAME.
                              maxLength: 63
                              type: string
                            params:
                              description: Params are encoded, and added to the URL's
                                query.
                              items:
                                description: QueryParam is a parameter in a URL.
                                properties:
                                  name:
                                    description: Name is its name.
                                    maxLength: 256
                                    type: string
                                  value:
                                    description: Value is plain text, not yet encoded.
                                    maxLength: 4096
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              maxItems: 16
                              type: array
                              x-kubernetes-list-type: atomic
                            path:
                              description: |-
                                Path leads to the number, as in series[0].pointlist[-1][1]. With [*] it leads to each item of a list. True counts
                                as 1, false as 0, and null as no value.
                              maxLength: 256
                              type: string
                            pick:
                              description: Pick is First, Last, Min or Max, for a
                                path that leads to several numbers. Without it, several
                                are no data.
                              enum:
                              - First
                              - Last
                              - Min
                              - Max
                              type: string
                            secret:
                              description: |-
                                Secret names a Secret in the policy's namespace, for ${secret.KEY} and basicAuth. Whoever writes the policy must be
                                allowed to read it, and its annotation perch.delivery/destinations must list the URL's host.
                              maxLength: 253
                              type: string
                            timeout:
                              description: Timeout bounds one request, and is at most
                                1m. The default is 10s.
                              maxLength: 24
                              type: string
                              x-kubernetes-validations:
                              - message: write a number with a unit (ms, s, m or h),
                                  such as 30s or 1h30m
                                rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                            url:
                              description: URL is an http or https address. Its host
                                must be in the policy's namespace, or one that the
                                administrator lists.
                              maxLength: 2048
                              type: string
                            window:
                              description: Window is the time from $from to $to, which
                                are Unix times in seconds. $window is its length in
                                seconds. The default is 5m.
                              maxLength: 24
                              type: string
                              x-kubernetes-validations:
                              - message: write a number with a unit (ms, s, m or h),
                                  such as 30s or 1h30m
                                rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                          required:
                          - name
                          - path
                          - url
                          type: object
                        maxItems: 16
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      minRequests:
                        description: |-
                          MinRequests is how many requests the candidate must serve in a step before the step may pass.
                          A bad candidate is rolled back without waiting for them. The default is 100.
                        format: int32
                        minimum: 0
                        type: integer
                      noData:
                        description: |-
                          NoData says what to do when a step cannot be judged: there are too few requests, a query has no result, or
                          Prometheus is unreachable.
                        properties:
                          after:
                            description: After is how long to wait for data. The default
                              is 10m.
                            maxLength: 32
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration such as 30s, 10m or 1h30m
                              rule: self.matches('^([0-9]{1,5}([.][0-9]{1,9})?(ms|s|m|h)){1,4}$')
                          then:
                            description: |-
                              Then is what happens after that time. Hold keeps the run waiting at its step, and raises an alert. Rollback rolls
                              it back. Promote continues without evidence, but acts like Hold while the metrics are unreachable or out of date. The default is Hold.
                            enum:
                            - Hold
                            - Rollback
                            - Promote
                            type: string
                        type: object
                      queries:
                        additionalProperties:
                          type: string
                        description: |-
                          Queries are PromQL queries by name. Each must give one number, which criteria read as
                          candidate.queries.NAME and stable.queries.NAME. They may use $namespace, $workload, $service,
                          $port, $pods, $hash and $window.
                        maxProperties: 16
                        type: object
                      source:
                        description: Source is the name of the MetricSource to read.
                          The default is the one named "default".
                        maxLength: 253
                        type: string
                      synthetic:
                        description: Synthetic lists requests that Perch sends to
                          both versions and judges, for a Service with too little
                          traffic of its own.
                        properties:
                          perSecond:
                            default: 10
                            description: PerSecond is how many are sent each second,
                              to both versions together.
                            format: int32
                            maximum: 100
                            minimum: 1
                            type: integer
                          requests:
                            description: Requests are sent in turn, from the first
                              step until the watch after promotion ends.
                            items:
                              description: SyntheticRequest is one HTTP request.
                              properties:
                                body:
                                  description: Body is sent as it is.
                                  maxLength: 4096
                                  type: string
                                headers:
                                  description: Headers are sent with the request,
                                    and may include Host. Whoever can read the policy
                                    can read them.
                                  items:
                                    description: NameValue is a header, cookie or
                                      query parameter.
                                    properties:
                                      name:
                                        description: Name is its name.
                                        maxLength: 256
                                        minLength: 1
                                        type: string
                                      value:
                                        description: Value is plain text, not a pattern.
                                        maxLength: 1024
                                        minLength: 1
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  maxItems: 16
                                  type: array
                                  x-kubernetes-list-type: atomic
                                method:
                                  default: GET
                                  description: Method is the HTTP method.
                                  enum:
                                  - GET
                                  - HEAD
                                  - POST
                                  - PUT
                                  - PATCH
                                  - DELETE
                                  - OPTIONS
                                  type: string
                                path:
                                  description: Path starts with a slash, and may have
                                    a query.
                                  maxLength: 2048
                                  type: string
                                port:
                                  anyOf:
                                  - type: integer
                                  - type: string
                                  description: Port is the name or number of one of
                                    the Service's ports. The default is its first.
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  default: http
                                  description: Scheme is https if the pods end TLS
                                    themselves. As in a readiness probe, their certificates
                                    are not checked.
                                  enum:
                                  - http
                                  - https
                                  type: string
                              required:
                              - path
                              type: object
                            maxItems: 16
                            minItems: 1
                            type: array
                            x-kubernetes-list-type: atomic
                          timeout:
                            default: 10s
                            description: Timeout is how long Perch waits for a whole
                              answer, at most 30s. A request that takes longer counts
                              against availability.
                            maxLength: 24
                            type: string
                            x-kubernetes-validations:
                            - message: write a number with a unit (ms, s, m or h),
                                such as 30s or 1h30m
                              rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                        required:
                        - requests
                        type: object
                      work:
                        description: Work names counters of work done and failed,
                          on which the versions are compared in a canary by pod count
                          and with Recreate.
                        properties:
                          done:
                            description: Done counts the work that succeeded. A series
                              that failed matches too counts only as failed.
                            properties:
                              labels:
                                additionalProperties:
                                  type: string
                                description: 'Labels has a regular expression for
                                  the whole of each label, such as {outcome: "failed|timeout"}.'
                                maxProperties: 8
                                type: object
                              metric:
                                description: Metric is the counter's name, such as
                                  jobs_total.
                                maxLength: 253
                                type: string
                            required:
                            - metric
                            type: object
                          failed:
                            description: Failed counts the work that failed.
                            properties:
                              labels:
                                additionalProperties:
                                  type: string
                                description: 'Labels has a regular expression for
                                  the whole of each label, such as {outcome: "failed|timeout"}.'
                                maxProperties: 8
                                type: object
                              metric:
                                description: Metric is the counter's name, such as
                                  jobs_total.
                                maxLength: 253
                                type: string
                            required:
                            - metric
                            type: object
                          podLabel:
                            description: |-
                              PodLabel is the label that has the pod's name. The namespace is then in namespace, exported_namespace,
                              kubernetes_namespace or k8s_namespace_name. The default is pod.
                            enum:
                            - pod
                            - exported_pod
                            - kubernetes_pod_name
                            - k8s_pod_name
                            type: string
                        required:
                        - done
                        type: object
                    type: object
                  blueGreen:
                    description: BlueGreen starts the new version at full size and
                      switches all traffic at once. It needs no route.
                    properties:
                      approval:
                        description: Approval makes the switch wait for `perch approve`.
                        type: boolean
                      keepPrevious:
                        description: |-
                          KeepPrevious is how long stable's pods keep running after the switch, while the candidate is judged on all
                          traffic. A rollback in that time needs no new pod. The default is 2m.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: write a number with a unit (ms, s, m or h), such
                            as 30s or 1h30m
                          rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                      preview:
                        description: Preview is the minimum time that the candidate
                          runs behind the Service NAME-preview before the switch.
                          The default is 30s.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: write a number with a unit (ms, s, m or h), such
                            as 30s or 1h30m
                          rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                    type: object
                  canary:
                    description: 'Canary releases the new version in steps: by the
                      weights of routes, or else by pod count. It is the default.'
                    properties:
                      steps:
                        description: |-
                          Steps are taken in order; after the last one the new version is promoted.
                          The default steps last a minute each. Their weights follow the traffic, or begin with one pod, and end at 50 percent.
                        items:
                          description: Step gives the candidate some traffic. It has
                            exactly one of weight, match and mirror.
                          properties:
                            approval:
                              description: Approval makes the run wait at the end
                                of this step for `perch approve`.
                              type: boolean
                            for:
                              description: For is the minimum length of the step.
                                The default is 1m.
                              maxLength: 24
                              type: string
                              x-kubernetes-validations:
                              - message: write a number with a unit (ms, s, m or h),
                                  such as 30s or 1h30m
                                rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                            match:
                              description: Match sends the candidate only the requests
                                that carry all of these.
                              properties:
                                cookie:
                                  description: Cookie is one cookie. The gateway must
                                    support regular expressions in header matches.
                                  properties:
                                    name:
                                      description: Name is its name.
                                      maxLength: 256
                                      minLength: 1
                                      type: string
                                    value:
                                      description: Value is plain text, not a pattern.
                                      maxLength: 1024
                                      minLength: 1
                                      type: string
                                  required:
                                  - name
                                  - value
                                  type: object
                                headers:
                                  description: Headers are request headers, or gRPC
                                    metadata.
                                  items:
                                    description: NameValue is a header, cookie or
                                      query parameter.
                                    properties:
                                      name:
                                        description: Name is its name.
                                        maxLength: 256
                                        minLength: 1
                                        type: string
                                      value:
                                        description: Value is plain text, not a pattern.
                                        maxLength: 1024
                                        minLength: 1
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  maxItems: 8
                                  type: array
                                  x-kubernetes-list-map-keys:
                                  - name
                                  x-kubernetes-list-type: map
                                queryParams:
                                  description: QueryParams are parameters in the URL.
                                  items:
                                    description: NameValue is a header, cookie or
                                      query parameter.
                                    properties:
                                      name:
                                        description: Name is its name.
                                        maxLength: 256
                                        minLength: 1
                                        type: string
                                      value:
                                        description: Value is plain text, not a pattern.
                                        maxLength: 1024
                                        minLength: 1
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  maxItems: 8
                                  type: array
                                  x-kubernetes-list-map-keys:
                                  - name
                                  x-kubernetes-list-type: map
                              type: object
                            mirror:
                              description: |-
                                Mirror sends the candidate copies of requests and discards its answers.
                                The GatewayClass must declare support for it.
                              properties:
                                percent:
                                  description: Percent is the percentage of requests
                                    that are copied. The default is 100.
                                  format: int32
                                  maximum: 100
                                  minimum: 1
                                  type: integer
                              type: object
                            weight:
                              description: |-
                                Weight is the percentage of requests that go to the candidate, from 0.01 to 100. In a canary by pod count,
                                it is the candidate's size as a percentage of the workload's, rounded up.
                              type: number
                          type: object
                        maxItems: 32
                        type: array
                        x-kubernetes-list-type: atomic
                      sticky:
                        description: |-
                          Sticky keeps each client on one version during weight steps, by a cookie that the gateway sets. A weight is then a
                          percentage of the clients. Write `sticky: {}` for the defaults. It needs HTTPRoutes.
                        properties:
                          crossSite:
                            description: CrossSite makes browsers send the cookie
                              from other sites' pages too, as for an embedded widget.
                              It implies secure.
                            type: boolean
                          domain:
                            description: Domain shares the cookie between all hosts
                              of a domain, such as example.com. By default each host
                              has its own.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+$
                            type: string
                          secure:
                            description: Secure makes clients send the cookie over
                              HTTPS only.
                            type: boolean
                        type: object
                    type: object
                  group:
                    description: Group releases this Service together with others.
                      The runs that one revision of a Delivery starts are a group
                      without it.
                    properties:
                      after:
                        description: After names other policies of the group. This
                          one takes its steps once they have passed theirs, and is
                          promoted after them.
                        items:
                          maxLength: 63
                          minLength: 1
                          type: string
                        maxItems: 32
                        type: array
                        x-kubernetes-list-type: set
                      name:
                        description: Name is the same in each member.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  historyLimit:
                    description: HistoryLimit is how many finished runs are kept.
                      The default is 10.
                    format: int32
                    maximum: 100
                    minimum: 1
                    type: integer
                  hooks:
                    description: |-
                      Hooks are HTTP calls and Jobs that must pass at given points of a run. Those with the same `when` run one after
                      the other, in this order.
                    items:
                      description: Hook is an HTTP call or a Job. It has exactly one
                        of http and job.
                      properties:
                        http:
                          description: HTTP posts a JSON description of the run. Any
                            2xx answer is a pass.
                          properties:
                            headersFrom:
                              description: |-
                                HeadersFrom names a Secret in the policy's namespace. Each of its keys is sent as a header.
                                Whoever writes the policy must be allowed to read that Secret.
                              type: string
                            metadata:
                              additionalProperties:
                                type: string
                              description: Metadata is added to the description, under
                                "metadata". Whoever can read the policy or its runs
                                can read it.
                              maxProperties: 32
                              type: object
                            url:
                              description: URL is an http or https address. Put credentials
                                in headersFrom, not here.
                              maxLength: 2048
                              type: string
                          required:
                          - url
                          type: object
                        interval:
                          description: Interval is the time between attempts. The
                            default is 10s.
                          maxLength: 24
                          type: string
                          x-kubernetes-validations:
                          - message: write a number with a unit (ms, s, m or h), such
                              as 30s or 1h30m
                            rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                        job:
                          description: |-
                            Job is the spec of a Job to run in the policy's namespace. It passes when the Job completes.
                            Whoever writes the policy must be allowed to create Jobs there.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        name:
                          description: Name identifies the hook within the policy.
                          maxLength: 30
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        onFailure:
                          description: OnFailure is Rollback (the default), Retry
                            (the run waits, and the hook is repeated until it passes)
                            or Ignore.
                          enum:
                          - Rollback
                          - Retry
                          - Ignore
                          type: string
                        timeout:
                          description: Timeout bounds one attempt. The default is
                            30s for HTTP and 10m for a Job.
                          maxLength: 24
                          type: string
                          x-kubernetes-validations:
                          - message: write a number with a unit (ms, s, m or h), such
                              as 30s or 1h30m
                            rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                        when:
                          description: |-
                            When is BeforeTraffic (the candidate is ready and has no traffic), DuringSteps
                            (once in each step), BeforePromotion, or AfterEnd (whatever the outcome, which it cannot change).
                          enum:
                          - BeforeTraffic
                          - DuringSteps
                          - BeforePromotion
                          - AfterEnd
                          type: string
                      required:
                      - name
                      - when
                      type: object
                    maxItems: 16
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  recreate:
                    description: |-
                      Recreate stops a Deployment's pods before it starts the new version, so that two versions never run at once. It is
                      implied by the Deployment's strategy Recreate. The new version is judged for as long as the canary's steps add up to.
                    type: boolean
                  service:
                    description: Service is the name of the Service to guard, in the
                      policy's namespace. Leave it out for a workload that has none.
                    maxLength: 63
                    minLength: 1
                    type: string
                  timing:
                    description: Timing says how long Perch allows the gateway to
                      follow a change.
                    properties:
                      drain:
                        description: |-
                          Drain is how much longer pods are kept once traffic has left them, for
                          requests in flight. The default is 5s.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: write a number with a unit (ms, s, m or h), such
                            as 30s or 1h30m
                          rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                      settle:
                        description: |-
                          Settle is how long the gateway may take to act on a change that the API
                          server already shows. The default is 5s.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: write a number with a unit (ms, s, m or h), such
                            as 30s or 1h30m
                          rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                    type: object
                  trackConfig:
                    description: |-
                      TrackConfig says which configuration is part of a release. A change to it starts a run, and stable pods keep the
                      old contents until the promotion. If left out, the ConfigMaps that the pods read are tracked. True also tracks
                      their Secrets, and whoever writes the policy must then be allowed to read the namespace's Secrets. False tracks
                      nothing. The annotation `perch.delivery/track: "false"` leaves one ConfigMap or Secret out.
                    type: boolean
                  watch:
                    description: Watch says how the new version is watched after its
                      promotion.
                    properties:
                      for:
                        description: For is how long it is compared with the previous
                          version's past. The default is 10m, and 0s turns the watch
                          off.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: write a number with a unit (ms, s, m or h), such
                            as 30s or 1h30m
                          rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                      onFault:
                        description: OnFault is Alert, the default, or Undo, which
                          goes back to the previous version without asking.
                        enum:
                        - Alert
                        - Undo
                        type: string
                    type: object
                  windows:
                    description: |-
                      Windows are the times at which a run may start, take its next step or be promoted. With none, it may do so at any
                      time. A rollback never waits for a window.
                    items:
                      description: Window is a weekly span of wall-clock time.
                      properties:
                        days:
                          description: Days are the days on which the window opens.
                            The default is every day.
                          items:
                            description: Weekday is a day of the week.
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          type: array
                          x-kubernetes-list-type: set
                        end:
                          description: End is when it closes, such as "17:00". An
                            end at or before the start falls on the next day.
                          type: string
                        start:
                          description: Start is when it opens, such as "09:00".
                          type: string
                        timeZone:
                          description: TimeZone is an IANA name, such as Europe/Berlin
                            or UTC.
                          minLength: 1
                          type: string
                      required:
                      - end
                      - start
                      - timeZone
                      type: object
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                  workload:
                    description: Workload is what is released. If left out, it is
                      found from the Service's selector.
                    properties:
                      kind:
                        default: Deployment
                        description: Kind is Deployment, StatefulSet, DaemonSet or
                          Program.
                        enum:
                        - Deployment
                        - StatefulSet
                        - DaemonSet
                        - Program
                        type: string
                      name:
                        description: Name is the workload's name, in the policy's
                          namespace.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                type: object
              policyName:
                description: PolicyName is the RolloutPolicy that started the run.
                type: string
              precedent:
                description: |-
                  Precedent is set if the candidate has been stable before. It is Earlier if the run goes back to it, and Left if
                  it was given up for an earlier version.
                type: string
              promote:
                description: Promote skips the remaining steps and gates. It needs
                  the verb promote.
                type: boolean
              promotedBy:
                description: PromotedBy is the authenticated user who set promote.
                  Perch fills it in.
                type: string
              rehearsal:
                description: Rehearsal is set if the candidate is only a copy of stable,
                  which `perch rehearse` has asked for.
                properties:
                  limit:
                    description: Limit is how long it waits for the first requests,
                      and then for enough of them.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: write a number with a unit (ms, s, m or h), such as
                        30s or 1h30m
                      rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                required:
                - limit
                type: object
              retry:
                description: Retry starts a new run of a version that was rolled back.
                  It needs the verb retry.
                type: boolean
              shared:
                description: Shared says which shared policies matched at the start,
                  and what they raised.
                properties:
                  defaultSteps:
                    description: DefaultSteps says that neither the policy nor a shared
                      one lists steps, so their weights are fitted to the traffic.
                    type: boolean
                  minimums:
                    description: Minimums names those of them that have minimums.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  policies:
                    description: Policies are the shared policies that match, in the
                      order in which their defaults count.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  raised:
                    description: Raised says, for each field that was below a minimum,
                      what it is now and which shared policy asks for that.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  windows:
                    description: Windows are those of the minimums. A window of each
                      entry must be open.
                    items:
                      description: SharedWindows are the windows that one shared policy
                        requires.
                      properties:
                        policy:
                          description: Policy is the shared policy's name.
                          type: string
                        windows:
                          description: Windows are its minimums.windows.
                          items:
                            description: Window is a weekly span of wall-clock time.
                            properties:
                              days:
                                description: Days are the days on which the window
                                  opens. The default is every day.
                                items:
                                  description: Weekday is a day of the week.
                                  enum:
                                  - Mon
                                  - Tue
                                  - Wed
                                  - Thu
                                  - Fri
                                  - Sat
                                  - Sun
                                  type: string
                                type: array
                                x-kubernetes-list-type: set
                              end:
                                description: End is when it closes, such as "17:00".
                                  An end at or before the start falls on the next
                                  day.
                                type: string
                              start:
                                description: Start is when it opens, such as "09:00".
                                type: string
                              timeZone:
                                description: TimeZone is an IANA name, such as Europe/Berlin
                                  or UTC.
                                minLength: 1
                                type: string
                            required:
                            - end
                            - start
                            - timeZone
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - policy
                      - windows
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - policies
                type: object
              stable:
                description: Stable is the version that was serving.
                properties:
                  config:
                    description: Config lists the copies of its ConfigMaps and Secrets,
                      if the policy tracks them.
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
                    description: Hash tells it from other versions. For a Deployment,
                      it is the pod-template-hash label of its pods.
                    type: string
                  images:
                    description: Images are its containers' images.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  replicaSet:
                    description: ReplicaSet is the name of its ReplicaSet, if the
                      workload is a Deployment.
                    type: string
                  template:
                    description: Template is its pod template.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - hash
                - template
                type: object
              undo:
                description: |-
                  Undo says that the run takes back the promotion of its stable version. Once the run is promoted,
                  `perch undo` never goes back to that version. It needs the verb promote.
                type: boolean
            required:
            - candidate
            - number
            - policy
            - policyName
            - stable
            type: object
          status:
            description: Status is the run's progress and verdict.
            properties:
              candidateService:
                description: CandidateService is the Service that selects only the
                  candidate's pods.
                type: string
              committedAt:
                description: |-
                  CommittedAt is when the Deployment began to replace the old pods. From then on the run cannot be aborted.
                  It is removed if the Deployment cannot finish, and the run goes back to stable.
                format: date-time
                type: string
              draw:
                description: Draw says which cookies count, if the steps are sticky.
                properties:
                  number:
                    description: Number counts the run's draws from 1. A withdrawal
                      or a lower weight ends a draw, and its cookies then mean nothing.
                    format: int32
                    type: integer
                  previousWeight:
                    description: PreviousWeight is the same for the round before.
                    type: number
                  round:
                    description: Round counts the draw's weights from 1. In each round,
                      more of stable's clients move to the candidate.
                    format: int32
                    type: integer
                  weight:
                    description: Weight is the percentage of clients that the candidate
                      has in this round. It is 0 once the draw has ended.
                    type: number
                required:
                - number
                type: object
              endedAt:
                description: EndedAt is when the run reached its last phase.
                format: date-time
                type: string
              evictions:
                description: Evictions are recent requests to evict the run's pods.
                items:
                  description: Eviction is a request to evict one pod of a run.
                  properties:
                    allowed:
                      description: Allowed is false while the pod is needed to serve
                        its version's traffic.
                      type: boolean
                    at:
                      description: At is when the eviction was last requested.
                      format: date-time
                      type: string
                    pod:
                      description: Pod is the pod's name.
                      type: string
                  required:
                  - at
                  - pod
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - pod
                x-kubernetes-list-type: map
              evidence:
                description: Evidence is the checkpoint from which the analysis resumes
                  after a restart.
                properties:
                  cursor:
                    description: Cursor is the time of the last sample counted.
                    format: date-time
                    type: string
                  pods:
                    description: Pods is the same for the comparison of pods.
                    format: byte
                    type: string
                  state:
                    description: State is the encoded state of the tests. Its format
                      is private to the controller.
                    format: byte
                    type: string
                  synthetic:
                    description: Synthetic is the same for the policy's synthetic
                      requests.
                    format: byte
                    type: string
                required:
                - cursor
                - state
                type: object
              group:
                description: Group lists the other policies whose new versions share
                  this run's fate, in order of name.
                items:
                  description: GroupMember is another policy whose new version shares
                    a run's fate.
                  properties:
                    fromRun:
                      description: FromRun is the number of its run. If that is superseded,
                        the next one counts.
                      format: int64
                      type: integer
                    policy:
                      description: Policy is its name.
                      type: string
                    settled:
                      description: Settled means that its version is promoted and
                        no longer watched, or was taken out of the release.
                      type: boolean
                  required:
                  - fromRun
                  - policy
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              hooks:
                description: Hooks are the hooks that the run has reached so far.
                items:
                  description: HookStatus is one hook that a run has reached. A hook
                    that has passed is never run again.
                  properties:
                    attempts:
                      description: Attempts is how many attempts have ended.
                      format: int32
                      type: integer
                    lastAttempt:
                      description: LastAttempt is when the latest one ended.
                      format: date-time
                      type: string
                    message:
                      description: Message is the result of the latest attempt.
                      type: string
                    name:
                      description: Name is the hook's name in the policy.
                      type: string
                    state:
                      description: State is Pending, Passed, Failed or Cancelled.
                      type: string
                    step:
                      description: Step is the step that a DuringSteps hook belongs
                        to.
                      format: int32
                      type: integer
                  required:
                  - name
                  - state
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              marks:
                description: Marks are the timers of the run's current waits.
                items:
                  description: Mark is a timer. It records when Perch first saw something
                    that it must wait after.
                  properties:
                    at:
                      description: At is when it started.
                      format: date-time
                      type: string
                    name:
                      description: Name says what the timer is for.
                      type: string
                  required:
                  - at
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              measuredAt:
                description: MeasuredAt is when they were taken.
                format: date-time
                type: string
              measurements:
                description: Measurements are the latest figures for both versions.
                properties:
                  candidate:
                    description: Candidate is what the new version did in this step.
                    properties:
                      abandoned:
                        description: Abandoned is the number of requests that the
                          client gave up. They count against availability, and are
                          not among the errors.
                        format: int64
                        type: integer
                      availability:
                        description: Availability is the share of requests that a
                          backend answered, from 0 to 1.
                        type: string
                      clientErrors:
                        description: ClientErrors is the number of requests that were
                          answered with a status such as 404. They are not among the
                          errors.
                        format: int64
                        type: integer
                      errorRate:
                        description: ErrorRate is the share of requests that failed,
                          from 0 to 1.
                        type: string
                      errors:
                        description: Errors is the number of requests that failed.
                        format: int64
                        type: integer
                      p50:
                        description: P50 is the median latency in seconds. ">5" means
                          beyond the histogram's last bound, here 5.
                        type: string
                      p90:
                        description: P90 is the 90th percentile of latency in seconds.
                        type: string
                      p95:
                        description: P95 is the 95th percentile of latency in seconds.
                        type: string
                      p99:
                        description: P99 is the 99th percentile of latency in seconds.
                        type: string
                      pods:
                        description: Pods is what its pods did, in a canary by pod
                          count and with Recreate.
                        properties:
                          count:
                            description: Count is the number of pods now.
                            format: int32
                            type: integer
                          cpu:
                            description: CPU is the latest use of its median pod,
                              in cores.
                            type: string
                          memoryBytes:
                            description: MemoryBytes is the latest use of its median
                              pod.
                            format: int64
                            type: integer
                          oomKills:
                            description: OOMKills is how many of those were for lack
                              of memory.
                            format: int32
                            type: integer
                          readinessLosses:
                            description: ReadinessLosses is how often a pod stopped
                              being ready without a restart. Each minute that it stays
                              so counts again.
                            format: int32
                            type: integer
                          ready:
                            description: Ready is how many of them are ready.
                            format: int32
                            type: integer
                          restarts:
                            description: Restarts is how often a pod was seen to have
                              restarted a container, OOM kills included.
                            format: int32
                            type: integer
                          workDone:
                            description: WorkDone is the work that succeeded, if the
                              policy names a counter.
                            format: int64
                            type: integer
                          workFailed:
                            description: WorkFailed is the work that failed, if the
                              policy names a counter for that.
                            format: int64
                            type: integer
                        required:
                        - count
                        - oomKills
                        - readinessLosses
                        - ready
                        - restarts
                        type: object
                      queries:
                        additionalProperties:
                          type: string
                        description: Queries contains the latest result of each of
                          the policy's queries.
                        type: object
                      requests:
                        description: Requests is the number of requests.
                        format: int64
                        type: integer
                    type: object
                  checks:
                    description: Checks lists the state of each comparison and criterion.
                    items:
                      description: CheckStatus is the state of one comparison or criterion.
                      properties:
                        message:
                          description: Message gives the values behind the state.
                          type: string
                        name:
                          description: |-
                            Name is a criterion's name, or compare.errors, compare.availability, compare.clientErrors, compare.redirects,
                            compare.latency or compare.traffic. Pods have compare.restarts, compare.oomKills, compare.readiness, compare.cpu,
                            compare.memory, compare.memoryGrowth, compare.work and compare.workErrors.
                          type: string
                        observeOnly:
                          description: ObserveOnly is true when the check cannot affect
                            the release.
                          type: boolean
                        state:
                          description: State is Passing, Mounting, Failing or NoData.
                          type: string
                      required:
                      - name
                      - state
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  evidencePercent:
                    description: 'EvidencePercent is how near the comparison is to
                      a rollback: 0 is no evidence against the candidate, and 100
                      rolls it back.'
                    format: int32
                    type: integer
                  source:
                    description: Source says whether the requests are counted on the
                      targets or in Prometheus, how often, and why.
                    type: string
                  stable:
                    description: Stable is what the running version did in this step.
                    properties:
                      abandoned:
                        description: Abandoned is the number of requests that the
                          client gave up. They count against availability, and are
                          not among the errors.
                        format: int64
                        type: integer
                      availability:
                        description: Availability is the share of requests that a
                          backend answered, from 0 to 1.
                        type: string
                      clientErrors:
                        description: ClientErrors is the number of requests that were
                          answered with a status such as 404. They are not among the
                          errors.
                        format: int64
                        type: integer
                      errorRate:
                        description: ErrorRate is the share of requests that failed,
                          from 0 to 1.
                        type: string
                      errors:
                        description: Errors is the number of requests that failed.
                        format: int64
                        type: integer
                      p50:
                        description: P50 is the median latency in seconds. ">5" means
                          beyond the histogram's last bound, here 5.
                        type: string
                      p90:
                        description: P90 is the 90th percentile of latency in seconds.
                        type: string
                      p95:
                        description: P95 is the 95th percentile of latency in seconds.
                        type: string
                      p99:
                        description: P99 is the 99th percentile of latency in seconds.
                        type: string
                      pods:
                        description: Pods is what its pods did, in a canary by pod
                          count and with Recreate.
                        properties:
                          count:
                            description: Count is the number of pods now.
                            format: int32
                            type: integer
                          cpu:
                            description: CPU is the latest use of its median pod,
                              in cores.
                            type: string
                          memoryBytes:
                            description: MemoryBytes is the latest use of its median
                              pod.
                            format: int64
                            type: integer
                          oomKills:
                            description: OOMKills is how many of those were for lack
                              of memory.
                            format: int32
                            type: integer
                          readinessLosses:
                            description: ReadinessLosses is how often a pod stopped
                              being ready without a restart. Each minute that it stays
                              so counts again.
                            format: int32
                            type: integer
                          ready:
                            description: Ready is how many of them are ready.
                            format: int32
                            type: integer
                          restarts:
                            description: Restarts is how often a pod was seen to have
                              restarted a container, OOM kills included.
                            format: int32
                            type: integer
                          workDone:
                            description: WorkDone is the work that succeeded, if the
                              policy names a counter.
                            format: int64
                            type: integer
                          workFailed:
                            description: WorkFailed is the work that failed, if the
                              policy names a counter for that.
                            format: int64
                            type: integer
                        required:
                        - count
                        - oomKills
                        - readinessLosses
                        - ready
                        - restarts
                        type: object
                      queries:
                        additionalProperties:
                          type: string
                        description: Queries contains the latest result of each of
                          the policy's queries.
                        type: object
                      requests:
                        description: Requests is the number of requests.
                        format: int64
                        type: integer
                    type: object
                  stableFromPast:
                    description: StableFromPast is true when stable has too little
                      traffic in this step, so that its recent past is used instead.
                    type: boolean
                type: object
              message:
                description: Message says the same in a sentence.
                type: string
              phase:
                description: |-
                  Phase is Preparing, Progressing, Promoting, RollingBack or Superseding, and
                  ends as Promoted, RolledBack or Superseded. A rehearsal goes through Finishing to Rehearsed.
                type: string
              ports:
                description: Ports are the ports of the candidate Service, which are
                  the same as those of the policy's Service.
                items:
                  format: int32
                  type: integer
                type: array
                x-kubernetes-list-type: atomic
              readinessLosses:
                description: ReadinessLosses counts the times that the candidate had
                  no ready pod for a while, and stable was not affected.
                format: int32
                type: integer
              reason:
                description: Reason is one word for what the run is waiting for, or
                  for why it ended.
                type: string
              rehearsal:
                description: Rehearsal is what a rehearsal has seen.
                properties:
                  confirmedAt:
                    description: ConfirmedAt is when the gateway reported on the weights.
                    format: date-time
                    type: string
                  firstRequestAt:
                    description: FirstRequestAt is when the copy's first request was
                      counted.
                    format: date-time
                    type: string
                  intervalSeconds:
                    description: IntervalSeconds is the time between two counts of
                      requests.
                    type: number
                  perSecond:
                    description: PerSecond is the rate of requests then.
                    type: number
                  settled:
                    description: Settled is the step's count from which the weight
                      was in force. The share is measured from there.
                    properties:
                      at:
                        description: At is that moment.
                        format: date-time
                        type: string
                      candidate:
                        description: Candidate is the new version's count.
                        format: int64
                        type: integer
                      stable:
                        description: Stable is the running version's count.
                        format: int64
                        type: integer
                    required:
                    - at
                    - candidate
                    - stable
                    type: object
                  survey:
                    description: Survey is what the metrics showed of the running
                      version, before the copy had traffic.
                    properties:
                      errorsVisible:
                        description: ErrorsVisible says that a failed request would
                          match the selectors' errors.
                        type: boolean
                      grpc:
                        description: GRPC says that the series are marked as those
                          of gRPC calls.
                        type: boolean
                      latency:
                        description: Latency is the histogram of the requests' durations,
                          if there is one.
                        properties:
                          bounds:
                            description: Bounds are the buckets' upper bounds, in
                              seconds.
                            items:
                              type: number
                            type: array
                            x-kubernetes-list-type: atomic
                          within:
                            description: Within has, for each bound, the share of
                              requests that took no longer.
                            items:
                              type: number
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - bounds
                        - within
                        type: object
                      others:
                        description: Others are the other presets that find requests,
                          best first.
                        items:
                          description: Sighting is what one preset finds of a version.
                          properties:
                            byPod:
                              description: ByPod says that it tells the versions apart
                                by pod, and not by Service.
                              type: boolean
                            perSecond:
                              description: PerSecond is their rate, if that is known.
                              type: number
                            preset:
                              description: Preset is its name. It is empty for a source's
                                own selectors.
                              type: string
                            requests:
                              description: Requests is how many it finds.
                              format: int64
                              type: integer
                            unrouted:
                              description: Unrouted says that it also counts requests
                                that bypass the routes.
                              type: boolean
                          required:
                          - requests
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      own:
                        description: Own is what the source's own preset or selectors
                          find.
                        properties:
                          byPod:
                            description: ByPod says that it tells the versions apart
                              by pod, and not by Service.
                            type: boolean
                          perSecond:
                            description: PerSecond is their rate, if that is known.
                            type: number
                          preset:
                            description: Preset is its name. It is empty for a source's
                              own selectors.
                            type: string
                          requests:
                            description: Requests is how many it finds.
                            format: int64
                            type: integer
                          unrouted:
                            description: Unrouted says that it also counts requests
                              that bypass the routes.
                            type: boolean
                        required:
                        - requests
                        type: object
                      seriesExist:
                        description: SeriesExist says that the source's own selectors
                          match series of some workload.
                        type: boolean
                      statusLabel:
                        description: StatusLabel is the label in which the series
                          seem to have a request's status.
                        type: string
                    required:
                    - own
                    type: object
                  weight:
                    description: Weight is the percentage of traffic that the copy
                      was last meant to have.
                    type: number
                type: object
              servingStep:
                description: |-
                  ServingStep is the step whose traffic the candidate has now, or 0 for none. It is behind step while the candidate
                  is scaled up for the next one.
                format: int32
                type: integer
              stableRestartsBefore:
                description: StableRestartsBefore is how often stable's containers
                  had restarted when the run began.
                format: int32
                type: integer
              step:
                description: Step is the current step's number, from 1.
                format: int32
                type: integer
              steps:
                description: Steps records each step that has begun.
                items:
                  description: StepStatus records one step.
                  properties:
                    endedAt:
                      description: EndedAt is when the step passed, or the run stopped
                        in it.
                      format: date-time
                      type: string
                    firstTriedAt:
                      description: FirstTriedAt is when the step's first try began,
                        if it has had to start again.
                      format: date-time
                      type: string
                    kind:
                      description: Kind is Weight, Pods, Match, Mirror, Preview or
                        Cutover.
                      type: string
                    result:
                      description: Result is what the analysis said at the end.
                      type: string
                    startedAt:
                      description: StartedAt is when the candidate was given the step's
                        traffic.
                      format: date-time
                      type: string
                    weight:
                      description: Weight is the percentage of traffic that the step
                        gives the candidate.
                      type: number
                  required:
                  - kind
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              suspicion:
                description: |-
                  Suspicion is set while the candidate's traffic is withdrawn, so that stable can be measured alone. It stays if
                  the run is then rolled back.
                properties:
                  at:
                    description: At is when its traffic was withdrawn.
                    format: date-time
                    type: string
                  restoredAt:
                    description: RestoredAt is when stable had all traffic again.
                    format: date-time
                    type: string
                  step:
                    description: Step is the number of the step in which it was seen.
                    format: int32
                    type: integer
                  weight:
                    description: Weight is the percentage of traffic that the candidate
                      had.
                    type: number
                required:
                - at
                - step
                type: object
              timeline:
                description: |-
                  Timeline is what was measured over the whole run, oldest first. It has at most 60 intervals. In a longer run,
                  neighbouring intervals of a step are merged.
                items:
                  description: Interval is a part of one step. It begins at the end
                    of the previous interval, or at the step's start.
                  properties:
                    candidate:
                      description: Candidate is what the new version did.
                      properties:
                        errors:
                          description: Errors is how many of them failed.
                          format: int64
                          type: integer
                        p50:
                          description: P50 is the median latency in seconds, from
                            the start of the step to the end of the interval.
                          type: string
                        p99:
                          description: P99 is the 99th percentile of latency over
                            the same time.
                          type: string
                        requests:
                          description: Requests is the number of requests in the interval.
                          format: int64
                          type: integer
                      type: object
                    end:
                      description: End is when it ended.
                      format: date-time
                      type: string
                    evidencePercent:
                      description: EvidencePercent is the highest that the evidence
                        against the candidate was.
                      format: int32
                      type: integer
                    stable:
                      description: Stable is what the running version did. It is left
                        out while the candidate is compared with stable's past.
                      properties:
                        errors:
                          description: Errors is how many of them failed.
                          format: int64
                          type: integer
                        p50:
                          description: P50 is the median latency in seconds, from
                            the start of the step to the end of the interval.
                          type: string
                        p99:
                          description: P99 is the 99th percentile of latency over
                            the same time.
                          type: string
                        requests:
                          description: Requests is the number of requests in the interval.
                          format: int64
                          type: integer
                      type: object
                    step:
                      description: Step is the step's number, from 1.
                      format: int32
                      type: integer
                  required:
                  - end
                  - step
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              trafficRestoredAt:
                description: TrafficRestoredAt is when all traffic went to stable
                  again, after a verdict against the candidate.
                format: date-time
                type: string
              verdict:
                description: Verdict is set once the outcome is decided.
                properties:
                  at:
                    description: At is when it was decided.
                    format: date-time
                    type: string
                  check:
                    description: Check names the criterion, comparison or hook that
                      failed.
                    type: string
                  message:
                    description: Message gives the cause with its figures.
                    type: string
                  outcome:
                    description: Outcome is the phase in which the run ends.
                    type: string
                  reason:
                    description: Reason is one word for the cause.
                    type: string
                required:
                - at
                - message
                - outcome
                - reason
                type: object
              weight:
                description: Weight is the percentage of traffic that the candidate
                  has now. In a canary by pod count, it is its share of the ready
                  pods.
                type: number
              weightLimit:
                description: WeightLimit is the most that the analysis lets the candidate
                  have at the moment, in percent.
                type: number
              weights:
                description: Weights are those of the default steps, once they have
                  been fitted to the traffic. They replace those in the spec.
                items:
                  type: number
                type: array
                x-kubernetes-list-type: atomic
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
