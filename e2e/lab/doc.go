// Package lab runs a Kubernetes cluster on loopback, without containers, for Perch's tests and demo.
//
// etcd, kube-apiserver, kube-controller-manager, Traefik and Prometheus are the real programs. The node is the one
// stand-in: it runs every Pod as a demo app inside this process. See docs/lab.md.
package lab
