{{- with .Values.metricSource }}
apiVersion: perch.delivery/v1alpha1
kind: MetricSource
metadata:
  name: default
  labels: {{- include "perch.labels" $ | nindent 4 }}
spec: {{- toYaml . | nindent 2 }}
{{- end }}
