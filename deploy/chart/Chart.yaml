apiVersion: v2
name: perch
description: Progressive delivery for Kubernetes. Tries each release on live traffic, then promotes it or rolls it back.
type: application
version: 0.1.0
appVersion: 0.1.0
# Validating admission policies and webhook match conditions are stable from 1.30.
kubeVersion: ">=1.30.0-0"
